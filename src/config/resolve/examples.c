/* What follows from fine-tuning's keys: the files of rows, what ptrain-tokenize is asked to do with
 * them, the splits that have any, and the length of a run in epochs. */
#include <math.h>
#include <stdlib.h>

#include "base/count.h"
#include "base/file.h"
#include "config/bridge/datasets.h"
#include "config/resolve/formulas.h"

#define ROOT_KEY "dataset.dataset_root"
#define WRITTEN_OUT_KEY "dataset.hf_output_root"

static bool has_rows(pt_settings *s)
{
    return IS_SET(ROOT_KEY) || pt_settings_has_section(s, "dataset.hf_dataset") ||
           pt_settings_has_section(s, "dataset.source") ||
           pt_settings_turned_on(s, "dataset.dataset_name");
}

static void find_in_folder(pt_settings *s, pt_row_files files[PT_SPLIT_COUNT], const char *folder)
{
    for (pt_split split = PT_TRAIN; split < PT_SPLIT_COUNT; split++)
        pt_row_files_add_split(&files[split], s->arena, folder, pt_row_split_names[split]);
}

/* dataset_root overrules a Hugging Face source, so that it can give a saved file its data. */
static void find_files(pt_settings *s, pt_row_files files[PT_SPLIT_COUNT])
{
    const char *root = pt_settings_at(s, ROOT_KEY)->text;
    const char *written_out = pt_settings_at(s, WRITTEN_OUT_KEY)->text;
    if (root && pt_row_files_is_folder(root))
        find_in_folder(s, files, root);
    else if (root)
        pt_row_files_add(&files[PT_TRAIN], s->arena, root);
    else if (written_out && !ON("dataset.hf_rewrite"))
        find_in_folder(s, files, written_out);
    if (!root && !files[PT_TRAIN].count) {
        files[PT_VALID] = files[PT_TEST] = (pt_row_files){0};
        pt_datasets_find_files(s, files);
    }
}

static void check_files(pt_settings *s, const pt_row_files files[PT_SPLIT_COUNT])
{
    const char *root = pt_settings_at(s, ROOT_KEY)->text;
    for (pt_split split = PT_TRAIN; split < PT_SPLIT_COUNT; split++)
        if (files[split].twin)
            pt_settings_report(s, "rows", ROOT_KEY, NULL,
                               FORMAT("%s is one of %d files named for the same split, which may "
                                      "be copies of each other",
                                      files[split].twin, files[split].count),
                               "Keep one, or number them as shards: train-0.jsonl, train-1.jsonl.");
    if (!root || files[PT_TRAIN].count)
        return;
    if (pt_row_files_is_folder(root))
        pt_settings_report(s, "rows", ROOT_KEY, NULL,
                           FORMAT("the folder %s has no training.jsonl, nor any other file of rows "
                                  "named for training",
                                  root),
                           FORMAT("Rename the file, or set " ROOT_KEY " to it or to a glob such as "
                                  "%s/*.jsonl.",
                                  root));
    else
        *pt_settings_at(s, "unseen_rows") = (pt_value){.set = true, .text = root};
}

/* Held-out files settle the splits. Without them, the training rows are divided. */
static void divide(pt_settings *s, json_t *request, const pt_row_files files[PT_SPLIT_COUNT])
{
    double *weights = pt_settings_at(s, "dataset.split")->numbers;
    bool is_divided = weights[PT_VALID] + weights[PT_TEST] > 0;
    double proportion = ON("dataset.do_validation") ? GET("dataset.hf_validation_proportion") : 0;
    if (!is_divided && proportion > 0 && !files[PT_VALID].count) {
        weights[PT_TRAIN] = 1 - proportion;
        weights[PT_VALID] = proportion;
        is_divided = true;
    }
    if (is_divided && files[PT_VALID].count + files[PT_TEST].count > 0)
        pt_settings_report(
            s, "rows", "dataset.split dataset.hf_validation_proportion", NULL,
            FORMAT("the training rows are to be divided, but %s is held out already",
                   files[files[PT_VALID].count ? PT_VALID : PT_TEST].paths[0]),
            "Unset this key, or set dataset.do_validation and dataset.do_test to false.");
    if (is_divided)
        json_object_set_new(
            request, "split",
            json_pack("[fff]", weights[PT_TRAIN], weights[PT_VALID], weights[PT_TEST]));
    for (pt_split split = PT_TRAIN; !is_divided && split < PT_SPLIT_COUNT; split++)
        weights[split] = split == PT_TRAIN || files[split].count > 0;
}

static json_t *list_files(pt_settings *s, const pt_row_files files[PT_SPLIT_COUNT])
{
    json_t *all = json_object();
    for (pt_split split = PT_TRAIN; split < PT_SPLIT_COUNT; split++) {
        json_t *list = json_array();
        for (int i = 0; i < files[split].count; i++)
            if (json_array_append_new(list, json_string(files[split].paths[i])) != 0)
                pt_settings_report(s, "rows", ROOT_KEY, NULL,
                                   FORMAT("the path %s is not UTF-8", files[split].paths[i]),
                                   "Rename it, or name a link to it.");
        json_object_set_new(all, pt_row_split_names[split], list);
    }
    return all;
}

static void make_request(pt_settings *s)
{
    json_t *request =
        json_pack("{sI sI sb}", "seq_length", (json_int_t)GET("dataset.seq_length"), "vocab_size",
                  (json_int_t)GET("model.vocab_size"), "pairs", ON("dpo.beta"));
    pt_row_files files[PT_SPLIT_COUNT] = {0};
    find_files(s, files);
    pt_datasets_add_options(s, request);
    pt_datasets_add_packing(s, request, files);
    if (!ON("dataset.do_validation"))
        files[PT_VALID] = (pt_row_files){0};
    if (!ON("dataset.do_test"))
        files[PT_TEST] = (pt_row_files){0};
    check_files(s, files);
    divide(s, request, files);
    json_object_set_new(request, "files", list_files(s, files));
    if (ON("dataset.max_train_samples"))
        json_object_set_new(request, "max_train_samples",
                            json_integer((json_int_t)GET("dataset.max_train_samples")));
    /* Other seeds share the prepared examples, unless the seed chooses or packs them. */
    if (ON("dataset.max_train_samples") || json_object_get(request, "packing"))
        json_object_set_new(request, "seed", json_integer((json_int_t)GET("dataset.random_seed")));

    char *text = json_dumps(request, 0);
    *pt_settings_at(s, "dataset.row_request") = (pt_value){.set = true, .text = FORMAT("%s", text)};
    free(text);
    json_decref(request);
}

/* Only a split that will be evaluated keeps its weight. */
static void settle_splits(pt_settings *s, bool is_unknown)
{
    pt_value *shares = pt_settings_at(s, "dataset.split");
    const bool is_wanted[] = {true, ON("dataset.do_validation"), ON("dataset.do_test")};
    for (pt_split split = PT_VALID; split < PT_SPLIT_COUNT; split++) {
        double *weight = &shares->numbers[split];
        bool has_any = s->counted ? s->counted->n_examples[split] > 0 : is_unknown || *weight > 0;
        *weight = !has_any || !is_wanted[split] ? 0 : *weight > 0 ? *weight : 1;
    }
    shares->number = PT_SPLIT_COUNT;
    if (!shares->written)
        shares->text = "that the files of rows make";
}

/* DPO's reference is scored without dropout, so dropout would only add noise to the margins. As in
 * TRL, a rate that the model or an adapter's folder brings along is therefore not used. */
static void turn_off_dropout(pt_settings *s)
{
    static const char *const keys[] = {"model.hidden_dropout", "model.attention_dropout",
                                       "peft.dropout"};
    for (int i = 0; i < PT_LENGTH(keys); i++)
        if (!WRITTEN(keys[i]))
            DERIVE(keys[i], 0);
    if (!WRITTEN("model.embedding_dropout"))
        DERIVE("model.embedding_dropout", GET("model.hidden_dropout"));
}

void pt_settings_resolve_examples(pt_settings *s)
{
    DERIVE("dataset.has_examples", has_rows(s) || ON("dataset.mock_examples"));
    DERIVE("n_examples",
           s->counted ? (double)s->counted->n_examples[PT_TRAIN] : GET("dataset.mock_examples"));
    if (!ON("dataset.has_examples"))
        return;
    if (!ON("dataset.mock_examples"))
        OVERWRITE("dataset.mock", false, ROOT_KEY);
    if (ON("dpo.beta"))
        turn_off_dropout(s);
    if (!WRITTEN("dataset.shuffle") && IS_SET("dataset.dataloader_type"))
        DERIVE("dataset.shuffle", GET("dataset.dataloader_type") != PT_SINGLE_LOADER);
    DERIVE("validation.takes_whole_split",
           !WRITTEN("validation.eval_iters") || ON("validation.full_validation"));

    const char *root = pt_settings_at(s, ROOT_KEY)->text;
    bool is_prepared = root && pt_row_files_are_prepared(s->arena, root);
    DERIVE("rows_are_prepared", is_prepared);
    if (!ON("dataset.mock_examples") && !is_prepared && !pt_settings_at(s, ROOT_KEY)->in_doubt)
        make_request(s);
    settle_splits(s, is_prepared || IS_SET("unseen_rows"));
}
