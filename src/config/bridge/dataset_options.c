/* Checks the options that say how a row becomes tokens, and how rows are packed. */
#include <math.h>
#include <string.h>

#include "base/count.h"
#include "base/file.h"
#include "config/bridge/datasets.h"
#include "config/words.h"
#include "config/yaml/scalar.h"

#define PREPROCESSING_KEY "dataset.preprocessing"
#define KWARGS_KEY "dataset.dataset_kwargs"
#define CHAT_CLASS "ChatSFTPreprocessingConfig"
#define COMPLETION_CLASS "PromptCompletionSFTPreprocessingConfig"

/* The members that an object may have, by type. A choice is NAME=A|B. */
typedef struct {
    const char *classes, *flags, *texts, *choices, *counts, *anything;
    const char *inert; /* These change no numbers. */
} object_form;

static const object_form preprocessing_form = {
    .classes = CHAT_CLASS " " COMPLETION_CLASS,
    .flags = "add_bos add_eos add_sep strip_whitespace",
    .texts = "completion_column prompt_column prompt_template separator",
    .choices = "loss_mode=assistant|last_turn|completion|full truncation_method=left|right",
};

static const object_form kwargs_form = {
    .flags = "add_bos add_eos add_sep answer_only_loss chat use_hf_tokenizer_chat_template",
    .texts = "label_key prompt_template truncation_field",
    .choices = "chat_loss_mode=assistant|last_turn|full truncation_method=left|right",
    .anything = "tool_schemas",
    .inert = "get_attention_mask_from_fusion global_sample_mapping hf_dataset index_mapping_dir "
             "pad_seq_length_to_mult pad_to_max_length return_cu_seqlen",
};

static const object_form packing_form = {
    .classes = "PackedSequenceSpecs",
    .texts = "packed_train_data_path packed_val_data_path",
    .counts = "max_single_sequence_length packed_sequence_size pad_seq_to_mult",
    .inert = "num_tokenizer_workers packed_metadata_path pad_cu_seqlens tokenizer_model_name",
};

void pt_datasets_report(pt_settings *s, const char *rule, const char *key, const char *message,
                        const char *fix)
{
    const pt_node *at = NULL;
    for (int i = s->n_leaves - 1; i >= 0; i--)
        at = pt_key_within(s->leaves[i].key, key) ? &s->leaves[i] : at;
    pt_settings_report(s, rule, key, at, message, fix);
}

/* The tree does not keep YAML's quotes, so a scalar is whatever JSON would take it for. */
static json_t *json_of(const pt_node *node)
{
    if (node->kind == PT_SCALAR) {
        json_t *value = strchr("-0123456789tf", *node->text)
                            ? json_loads(node->text, JSON_DECODE_ANY, NULL)
                            : NULL;
        return value ? value : json_string(node->text);
    }
    if (node->kind != PT_LIST && node->kind != PT_MAPPING)
        return NULL;
    json_t *all = node->kind == PT_LIST ? json_array() : json_object();
    for (const pt_node *item = node->items; item != node->items + node->count; item++)
        if (node->kind == PT_LIST)
            json_array_append_new(all, json_of(item));
        else
            json_object_set_new(all, item->key, json_of(item));
    return all;
}

json_t *pt_datasets_object(pt_settings *s, const char *key)
{
    json_t *root = NULL;
    for (const pt_node *leaf = s->leaves; leaf < s->leaves + s->n_leaves; leaf++) {
        if (!pt_key_within(leaf->key, key) || leaf->kind == PT_NULL)
            continue;
        if (strcmp(leaf->key, key) == 0)
            return json_of(leaf);
        json_t *within = root = root ? root : json_object();
        char *rest = FORMAT("%s", leaf->key + strlen(key) + 1), *name = strsep(&rest, ".");
        for (; rest; name = strsep(&rest, ".")) {
            if (!json_object_get(within, name))
                json_object_set_new(within, name, json_object());
            within = json_object_get(within, name);
        }
        json_object_set_new(within, name, json_of(leaf));
    }
    return root;
}

static bool is_among(const char *names, const char *name)
{
    return names && pt_words_have(names, name);
}

/* A member's choices, with spaces between them; or NULL. */
static const char *choices_of(pt_settings *s, const object_form *form, const char *name)
{
    for (char *rest = form->choices ? FORMAT("%s", form->choices) : NULL; rest;) {
        char *choices = strsep(&rest, " ");
        if (strcmp(strsep(&choices, "="), name) != 0)
            continue;
        for (char *bar = choices; (bar = strchr(bar, '|'));)
            *bar = ' ';
        return choices;
    }
    return NULL;
}

/* Returns NULL for a member that is refused, and then sets `*wanted` unless it is unknown. */
static json_t *read_member(pt_settings *s, const object_form *form, const char *key,
                           const char *name, const char **wanted)
{
    const pt_node *leaf = pt_settings_leaf(s, key);
    const char *text = leaf && leaf->kind == PT_SCALAR ? leaf->text : NULL;
    const char *choices = choices_of(s, form, name);
    bool flag;
    double number;
    if (is_among(form->flags, name)) {
        *wanted = "true or false";
        return text && pt_scalar_flag(text, &flag) ? json_boolean(flag) : NULL;
    }
    if (is_among(form->counts, name)) {
        *wanted = "a whole number";
        return text && pt_scalar_number(text, &number) && number == floor(number) &&
                       fabs(number) <= INT32_MAX
                   ? json_integer((json_int_t)number)
                   : NULL;
    }
    if (choices) {
        *wanted = FORMAT("one of: %s", choices);
        return text && pt_words_have(choices, text) ? json_string(text) : NULL;
    }
    if (form->classes && strcmp(name, "_target_") == 0) {
        const char *class = text ? pt_scalar_megatron_name(text) : NULL;
        *wanted = FORMAT("one of Bridge's classes: %s", form->classes);
        return class && pt_words_have(form->classes, class) ? json_string(class) : NULL;
    }
    *wanted = is_among(form->texts, name) ? "a text in UTF-8, in quotes if it has braces" : NULL;
    return *wanted && text ? json_string(text) : NULL;
}

/* The members that matter, with their types. The result is empty if nothing is written. */
static json_t *read_object(pt_settings *s, const char *key, const object_form *form)
{
    json_t *written = pt_datasets_object(s, key), *read = json_object(), *value;
    if (written && !json_is_object(written))
        pt_datasets_report(s, "bad-value", key, FORMAT("%s is a section of keys", key),
                           "Indent its keys under it, each as name: value.");
    const char *name, *wanted;
    json_object_foreach (written, name, value) {
        const char *inner = FORMAT("%s.%s", key, name);
        if (is_among(form->inert, name))
            continue;
        json_t *member = is_among(form->anything, name)
                             ? json_incref(value)
                             : read_member(s, form, inner, name, &wanted);
        if (member)
            json_object_set_new(read, name, member);
        else if (wanted)
            pt_datasets_report(s, "bad-value", inner, FORMAT("%s takes %s", inner, wanted),
                               "Write that, or null to unset it.");
        else
            pt_datasets_report(s, "unknown-key", inner, FORMAT("%s is not a known key", inner),
                               "Remove it. docs/rows.md lists the options of rows.");
    }
    json_decref(written);
    return read;
}

static void add_unless_empty(json_t *request, const char *name, json_t *object)
{
    if (json_object_size(object))
        json_object_set(request, name, object);
    json_decref(object);
}

void pt_datasets_add_options(pt_settings *s, json_t *request)
{
    json_t *preprocessing = read_object(s, PREPROCESSING_KEY, &preprocessing_form);
    json_t *kwargs = read_object(s, KWARGS_KEY, &kwargs_form);
    bool has_older_form = json_object_size(kwargs) > !!json_object_get(kwargs, "tool_schemas");
    if (json_object_size(preprocessing) && has_older_form)
        pt_datasets_report(s, "row-options", KWARGS_KEY,
                           "both " PREPROCESSING_KEY " and the older " KWARGS_KEY
                           " say how a row becomes tokens",
                           "Set one of them to null.");
    /* Bridge takes the rows of a Hugging Face source for conversations. */
    if (!json_object_size(preprocessing) && pt_settings_has_section(s, "dataset.hf_dataset") &&
        !json_object_get(kwargs, "chat"))
        json_object_set_new(kwargs, "chat", json_true());
    add_unless_empty(request, "preprocessing", preprocessing);
    add_unless_empty(request, "dataset_kwargs", kwargs);
}

/* Bridge writes packs to a path that does not exist yet, so such a path asks for nothing. */
static bool take_packs(pt_settings *s, pt_row_files *files, json_t *specs, const char *key,
                       const char *name)
{
    const char *path = json_string_value(json_object_get(specs, name));
    pt_row_files packs = {0};
    if (path)
        pt_row_files_add(&packs, s->arena,
                         pt_row_files_is_folder(path) ? FORMAT("%s/*.parquet", path) : path);
    if (packs.count && pt_file_has_suffix(packs.paths[0], ".npy"))
        pt_datasets_report(s, "row-options", FORMAT("%s.%s", key, name),
                           FORMAT("%s is a Python pickle, which ptrain does not open", path),
                           FORMAT("Set %s.%s=null, and the rows are packed again.", key, name));
    *files = packs.count ? packs : *files;
    json_object_del(specs, name);
    return packs.count > 0;
}

void pt_datasets_add_packing(pt_settings *s, json_t *request, pt_row_files files[PT_SPLIT_COUNT])
{
    bool is_older = pt_settings_has_section(s, "dataset.packed_sequence_specs");
    const char *key = is_older ? "dataset.packed_sequence_specs" : "dataset.offline_packing_specs";
    json_t *specs = read_object(s, key, &packing_form);
    json_object_del(specs, "_target_");
    double size = json_number_value(json_object_get(specs, "packed_sequence_size"));
    if (!GET_OR("dataset.enable_offline_packing", size > 0)) {
        json_decref(specs);
        return;
    }
    s->read_doubt = false;
    double length = GET("dataset.seq_length");
    if (size > length && !s->read_doubt)
        pt_datasets_report(
            s, "row-options", FORMAT("%s.packed_sequence_size", key),
            FORMAT("a pack of %.0f tokens is longer than dataset.seq_length, %.0f", size, length),
            "Raise the sequence length. max_single_sequence_length limits a pack's rows.");
    json_object_set_new(specs, "packed_sequence_size",
                        json_integer((json_int_t)(size > 0 ? size : length)));
    bool are_packed = take_packs(s, &files[PT_TRAIN], specs, key, "packed_train_data_path");
    take_packs(s, &files[PT_VALID], specs, key, "packed_val_data_path");
    if (!are_packed)
        json_object_set(request, "packing", specs);
    json_decref(specs);
}
