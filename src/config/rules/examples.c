/* Rules on the examples of fine-tuning. */
#include "config/rules/terms.h"

#define EXAMPLES ON("dataset.has_examples")
#define ROWS (EXAMPLES && !ON("dataset.mock_examples"))
#define HAS(section) pt_settings_has_section(s, section)

/* clang-format off */
WHEN(two_kinds_of_data, ROWS && (IS_SET("dataset.data_path") || IS_SET("dataset.blend_per_split")))
WHEN(examples_lacking, !EXAMPLES &&
     (ON("dpo.beta") || IS_SET("tokenizer.chat_template") ||
      ON("dataset.max_train_samples") || ON("dataset.enable_offline_packing") ||
      HAS("dataset.preprocessing") || HAS("dataset.offline_packing_specs") ||
      HAS("dataset.packed_sequence_specs") ||
      (HAS("dataset.dataset_kwargs") && !pt_settings_leaf(s, "dataset.dataset_kwargs"))))
WHEN(loader_unsupported, !EXAMPLES && (!GET_OR("dataset.drop_last", true) ||
     GET_OR("dataset.dataloader_type", PT_SINGLE_LOADER) != PT_SINGLE_LOADER))
WHEN(stream_keys, ROWS && (ON("dataset.eod_mask_loss") || ON("dataset.byte_tokens") ||
     GET_OR("dataset.pad_id", -1) >= 0))
WHEN(epochs_and_samples, ON("train.num_epochs") && ON("train.train_samples") &&
     WRITTEN("train.train_samples"))
WHEN(one_token, EXAMPLES && SEQUENCE < 2)
WHEN(packed_pairs, ON("dpo.beta") && ON("dataset.enable_offline_packing"))
WHEN(prepared_already, ON("rows_are_prepared") &&
     (IS_SET("tokenizer.chat_template") || HAS("dataset.preprocessing") ||
      ON("dataset.max_train_samples") || ON("dataset.enable_offline_packing") ||
      CHANGED("dataset.split")))
WHEN(rows_missing, IS_SET("unseen_rows") && s->request->will_run)
WHEN(rows_unseen, IS_SET("unseen_rows") && !s->request->will_run)

const pt_rule pt_example_rules[] = {
    {.id = "rows", .kind = PT_REFUSE_TO_RUN,
     .message = "the rows of each split cannot be found, or cannot be prepared as examples"},
    {.id = "row-options", .kind = PT_REFUSE,
     .message = "the options of preprocessing or packing contradict each other"},
    {.id = "hf-dataset", .kind = PT_REFUSE_TO_RUN,
     .message = "a Hugging Face source has no local files that hold its rows"},
    {.id = "rows", .kind = PT_REFUSE, .broken = rows_missing,
     .keys = "dataset.dataset_root",
     .message = "{unseen_rows} does not exist, or matches no file of rows",
     .fix = "Set dataset.dataset_root to a folder with training.jsonl, to a file or to a glob."},
    {.id = "unseen-path", .kind = PT_WARN, .broken = rows_unseen,
     .keys = "dataset.dataset_root",
     .message = "{unseen_rows} cannot be seen from here; no rule was skipped, as only a run reads "
                "data",
     .fix = "Check that the path exists where the job runs."},
    {.id = "examples", .kind = PT_REFUSE, .broken = two_kinds_of_data,
     .keys = "dataset.data_path dataset.blend_per_split dataset.dataset_root",
     .message = "both a stream of tokens and rows to fine-tune on are named: {*}",
     .fix = "Set one of them to null."},
    {.id = "examples", .kind = PT_REFUSE, .broken = examples_lacking,
     .keys = "dpo.beta tokenizer.chat_template dataset.max_train_samples "
             "dataset.enable_offline_packing dataset.preprocessing dataset.dataset_kwargs "
             "dataset.offline_packing_specs dataset.packed_sequence_specs",
     .message = "DPO, a chat template and the options of rows need examples, and none are named",
     .fix = "Name the rows in dataset.dataset_root, or remove those keys."},
    {.id = "examples", .kind = PT_REFUSE, .broken = loader_unsupported,
     .keys = "dataset.dataloader_type dataset.drop_last",
     .message = "a stream of tokens is read only as by dataloader_type=single and drop_last=true",
     .fix = "Remove dataset.dataloader_type and dataset.drop_last. dataset.shuffle sets the order."},
    {.id = "examples", .kind = PT_REFUSE, .broken = stream_keys,
     .keys = "dataset.eod_mask_loss dataset.byte_tokens dataset.pad_id",
     .message = "an example has its own tokens and targets, so these keys cannot act: {*}",
     .fix = "Remove them. dataset.preprocessing.loss_mode chooses the targets."},
    {.id = "examples", .kind = PT_REFUSE, .broken = one_token,
     .keys = "dataset.seq_length model.seq_length",
     .message = "an example of one token has no target",
     .fix = "Set model.seq_length to the length of the longest example."},
    {.id = "length", .kind = PT_REFUSE, .broken = epochs_and_samples,
     .keys = "train.num_epochs train.train_samples",
     .message = "the run's length is given twice: {*}",
     .fix = "Set one of them to null."},
    {.id = "row-options", .kind = PT_REFUSE, .broken = packed_pairs,
     .keys = "dataset.enable_offline_packing dpo.beta",
     .message = "a batch of DPO counts pairs, so they cannot be packed offline",
     .fix = "Remove dataset.enable_offline_packing. Each update is packed in any case."},
    {.id = "row-options", .kind = PT_REFUSE, .broken = prepared_already,
     .keys = "tokenizer.chat_template dataset.preprocessing dataset.max_train_samples "
             "dataset.enable_offline_packing dataset.split dataset.dataset_root",
     .message = "{dataset.dataset_root} is prepared already, so a template, a split and the "
                "options of rows cannot act",
     .fix = "Remove those keys, or set dataset.dataset_root to the rows themselves."},
    {0},
};
/* clang-format on */
