/* What fine-tuning's keys, and Bridge's dataset classes, ask of ptrain-tokenize. */
#include <jansson.h>
#include <stdlib.h>

#include "base/count.h"
#include "config/loading.h"
#include "config/print.h"
#include "config/rule_cases.h"

#define ROWS "dataset.mock=null dataset.dataset_root="

/* A member of the request, as JSON with ' for its quotes. */
static const char *asked(loaded result, const char *name)
{
    json_t *request = json_loads(accepted(result)->dataset.row_request, 0, NULL);
    char *dumped = json_dumps(json_object_get(request, name), JSON_ENCODE_ANY | JSON_SORT_KEYS);
    char *text = text_of("%s", dumped ? dumped : "nothing");
    free(dumped);
    json_decref(request);
    for (char *quote = text; (quote = strchr(quote, '"'));)
        *quote = '\'';
    return text;
}

static void write_files(const char *names)
{
    for (char *rest = text_of("%s", names); rest;)
        write_text(strsep(&rest, " "), "");
}

Test(examples, files_are_found_by_the_names_that_bridge_and_the_hub_give_them)
{
    write_files("b/training.jsonl b/training.jsonl.idx.npy b/validation.jsonl.gz b/notes.json "
                "b/packed/training_8.idx.parquet h/README.md h/data/train-00001-of-00002.parquet "
                "h/data/train-00000-of-00002.parquet h/data/test-00000-of-00001.parquet "
                "h/data/train_prefs-00000-of-00001.parquet");
    loaded bridge = load(ROWS "b");
    cr_expect_str_eq(asked(bridge, "files"), "{'test': [], 'train': ['b/training.jsonl'], "
                                             "'validation': ['b/validation.jsonl.gz']}");
    cr_expect(bridge.config->dataset.split[PT_VALID] > 0 && !bridge.config->dataset.split[PT_TEST]);
    cr_expect_str_eq(asked(load(ROWS "h dataset.do_test=false"), "files"),
                     "{'test': [], 'train': ['h/data/train-00000-of-00002.parquet', "
                     "'h/data/train-00001-of-00002.parquet'], 'validation': []}");
    cr_expect_str_eq(asked(load(ROWS "b/train*"), "files"),
                     "{'test': [], 'train': ['b/training.jsonl'], 'validation': []}");
    cr_expect_str_eq(asked(load(ROWS "b/training.jsonl"), "split"), "nothing");
    cr_expect_str_eq(asked(load(ROWS "b/training.jsonl dataset.split=9,1"), "split"),
                     "[9.0, 1.0, 0.0]");

    expect_findings(load(ROWS "b dataset.split=9,1"), "rows", "validation.jsonl.gz is held out");
    expect_findings(load(ROWS "b/packed/.. dataset.data_path=rows.jsonl dataset.byte_tokens=false"),
                    "examples json-lines", "both a stream");
    write_files("b/training.parquet e/chats.jsonl");
    expect_findings(load(ROWS "b"), "rows", "copies of each other");
    expect_findings(load(ROWS "e"), "rows", "e/*.jsonl");
}

static const char saved_squad[] =
    "dataset:\n"
    "  _target_: megatron.bridge.data.builders.gpt_sft.GPTSFTDatasetConfig\n"
    "  mock: null\n"
    "  dataloader_type: batch\n"
    "  dataset_kwargs: {pad_to_max_length: true}\n"
    "  dataset_root: null\n"
    "  do_test: false\n"
    "  enable_offline_packing: true\n"
    "  hf_dataset:\n"
    "    _target_: megatron.bridge.data.sources.hf.HFDatasetSourceConfig\n"
    "    dataset_name: squad\n"
    "    path_or_dataset: null\n"
    "  hf_validation_proportion: 0.25\n"
    "  memmap_workers: 1\n"
    "  offline_packing_specs:\n"
    "    _target_: megatron.bridge.data.packing.PackedSequenceSpecs\n"
    "    num_tokenizer_workers: -1\n"
    "    packed_sequence_size: 8\n"
    "    packed_train_data_path: null\n"
    "  preprocessing:\n"
    "    _target_: megatron.bridge.data.sft_processing.PromptCompletionSFTPreprocessingConfig\n"
    "    add_bos: false\n"
    "    prompt_column: '1'\n"
    "    separator: ''\n"
    "  seed: 5678\n";

Test(examples, a_saved_configuration_needs_only_its_data)
{
    write_files("out/training.jsonl packs.parquet packs.npy");
    expect_findings(load_yaml(saved_squad, ""), "hf-dataset", "names squad");
    loaded got =
        load_yaml(saved_squad, "dataset.dataset_root=out dataset.preprocessing.add_bos=yes");
    expect_findings(got, "", "");
    cr_expect_str_eq(asked(got, "preprocessing"),
                     "{'_target_': 'PromptCompletionSFTPreprocessingConfig', 'add_bos': true, "
                     "'prompt_column': '1', 'separator': ''}");
    cr_expect_str_eq(asked(got, "packing"), "{'packed_sequence_size': 8}");
    cr_expect_str_eq(asked(got, "split"), "[0.75, 0.25, 0.0]");
    cr_expect_str_eq(asked(got, "seed"), "5678");
    cr_expect(got.config->dataset.drop_last);

#define WRITTEN_OUT "dataset.hf_output_root=out "
#define PACKS WRITTEN_OUT "dataset.offline_packing_specs.packed_train_data_path="
    cr_expect_str_eq(asked(load_yaml(saved_squad, WRITTEN_OUT), "files"), asked(got, "files"));
    loaded packed = load_yaml(saved_squad, PACKS "packs.parquet");
    expect_contains(asked(packed, "files"), "'train': ['packs.parquet']");
    cr_expect_str_eq(asked(packed, "packing"), "nothing");
    static const char *const refusals[][3] = {
        {PACKS "packs.npy", "row-options", "pickle"},
        {WRITTEN_OUT "dataset.dataset_kwargs.chat=true", "row-options", "the older"},
        {WRITTEN_OUT "dataset.preprocessing.add_boss=true", "unknown-key", "add_boss"},
        {WRITTEN_OUT "dataset.preprocessing.loss_mode=user", "bad-value", "last_turn"},
        {WRITTEN_OUT "dataset.preprocessing._target_=my.Class", "bad-value", "Bridge's classes"},
    };
    for (int i = 0; i < PT_LENGTH(refusals); i++)
        expect_findings(load_yaml(saved_squad, refusals[i][0]), refusals[i][1], refusals[i][2]);
}

Test(examples, local_hugging_face_sources_are_read_and_blended)
{
    write_files("a.jsonl v.jsonl hub/main/train-00000.parquet hub/main/test-00000.parquet");
    const char *direct =
        "dataset:\n"
        "  _target_: megatron.bridge.data.builders.DirectHFSFTDatasetConfig\n"
        "  mock: null\n"
        "  source:\n"
        "  - {path_or_dataset: json, load_kwargs: {data_files: {train: [a.jsonl]}}}\n"
        "  - {path_or_dataset: hub, subset: main, split: train}\n"
        "  source_weights: [2.0, 1]\n"
        "  validation_source: {path_or_dataset: json, load_kwargs: {data_files: v.jsonl}}\n"
        "  enable_in_batch_packing: true\n";
    cr_expect_str_eq(asked(load_yaml(direct, ""), "files"),
                     "{'test': ['hub/main/test-00000.parquet'], 'train': ['a.jsonl', 'a.jsonl', "
                     "'hub/main/train-00000.parquet'], 'validation': ['v.jsonl']}");
    expect_findings(load_yaml(direct, "dataset.source_weights=[2.5,1]"), "row-options", "source 1");
    expect_findings(load_yaml(direct, "dataset.validation_source.split=train[:9]"), "hf-dataset",
                    "slices");
    expect_findings(load_yaml(direct, "dataset.validation_source.schema_adapter=squad"),
                    "hf-dataset", "schema_adapter squad");
    cr_expect_str_eq(asked(load("dataset.mock=null dataset.hf_dataset.path_or_dataset=a.jsonl"),
                           "dataset_kwargs"),
                     "{'chat': true}");
}

Test(examples, a_template_on_the_command_line_needs_no_quotes_for_yaml)
{
#define JINJA "{%for\tm\tin\tmessages%}{{m.role}}:\t{{m.content}}{%endfor%}"
    cr_expect_str_eq(
        config_of(ROWS "rows.jsonl tokenizer.chat_template=" JINJA)->tokenizer.chat_template,
        JINJA);
}

static pt_status count_ten(pt_counted_examples *out, pt_arena *arena, const pt_config *config,
                           pt_error *err)
{
    (void)arena, (void)config, (void)err;
    *out = (pt_counted_examples){.folder = "prepared", .n_examples = {10}};
    return PT_OK;
}

Test(examples, the_schedule_waits_for_the_count_of_rows)
{
    write_files("b/training.jsonl b/validation.jsonl");
    const char *words = ROWS "b train.num_epochs=2.5 scheduler.lr_warmup_iters=3";
    expect_findings(load(words), "", "");
    const pt_config_request counting = {.count_examples = count_ten, .will_run = true};
    const pt_config *config = accepted(load_with(counting, NULL, words));
    cr_expect_eq(config->train.train_iters, 8);
    cr_expect_eq(config->scheduler.lr_decay_steps, 32);
    cr_expect_eq(config->scheduler.lr_warmup_steps, 12);
    cr_expect_eq(config->dataset.split[PT_VALID], 0, "no validation row was kept");
    expect_findings(load_with(counting, NULL, text_of("%s train.num_epochs=0.5", words)), "warmup",
                    "cut to 7");

    const char *file = rule_cases_prepare();
    pt_config_request request = {.files = &file, .n_files = 1};
    request.overrides = split_overrides(words, &request.n_overrides);
    pt_printed_config printed;
    pt_error err;
    assert_ok(pt_config_print(&printed, test_arena(), &request, &(pt_findings){0}, &err), err);
    cr_expect(!strstr(printed.yaml, "train_iters") && !strstr(printed.yaml, "eval_iters"), "%s",
              printed.yaml);
}

Test(examples, dpo_uses_only_dropout_that_is_written)
{
#define ON_GPT2                                                                                    \
    "model=null model.seq_length=8 dataset.mock_examples=4 checkpoint.pretrained_checkpoint=gpt2 "
    write_text("gpt2/config.json", "{\"model_type\": \"gpt2\"}");
    cr_expect_gt(config_of(ON_GPT2)->model.attention_dropout, 0);
    pt_model_config model = config_of(ON_GPT2 "dpo.beta=0.1")->model;
    cr_expect(model.hidden_dropout == 0 && model.attention_dropout == 0 &&
              model.embedding_dropout == 0);
    model = config_of(ON_GPT2 "dpo.beta=0.1 model.hidden_dropout=0.25")->model;
    cr_expect(model.hidden_dropout == 0.25 && model.attention_dropout == 0 &&
              model.embedding_dropout == 0.25);
}
