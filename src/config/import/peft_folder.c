#include "config/import/peft_folder.h"

#include <errno.h>
#include <string.h>

#include "base/count.h"
#include "base/file.h"
#include "base/json.h"
#include "config/import/importer.h"
#include "config/resolve/folders.h"
#include "config/words.h"
#include "config/yaml/scalar.h"

#define PATH_KEY "peft.adapter_path"
#define TARGETS_KEY "peft.target_modules"
#define EXCLUSIONS_KEY "peft.exclude_modules"
#define RULE "peft-folder"

const char *const pt_peft_form_keys[] = {TARGETS_KEY,
                                         EXCLUSIONS_KEY,
                                         "peft.canonical",
                                         "peft.share_expert_adapters",
                                         "peft.experts_shared_outer_loras",
                                         "peft.normalize_moe_lora",
                                         "peft.double_expert_fc1_rank",
                                         "peft.dropout",
                                         "peft.dropout_position",
                                         NULL};

static const struct {
    const char *field, *key, *fallback;
    bool is_default; /* A written key replaces it. */
} rows[] = {
    {.field = "r", .key = "peft.dim", .fallback = "8"},
    {.field = "lora_alpha", .key = "peft.alpha", .fallback = "8"},
    {.field = "use_rslora", .key = "peft.use_rslora", .fallback = "false"},
    {.field = "lora_dropout", .key = "peft.dropout", .fallback = "0", .is_default = true},
};

/* The initialisers that are left out change the base's weights each time that PEFT loads them. */
static const struct {
    const char *field, *values;
} choices[] = {
    {.field = "peft_type", .values = "LORA"},
    {.field = "task_type", .values = "CAUSAL_LM"},
    {.field = "bias", .values = "none"},
    {.field = "init_lora_weights", .values = "true false gaussian eva orthogonal"},
};

/* pt_settings_match_adapters() has these read. */
static const char matched_fields[] =
    "target_modules target_parameters exclude_modules "
    "layers_to_transform layers_pattern rank_pattern alpha_pattern";

/* These change no arithmetic, or do so only together with a field that is refused. PEFT corrects
 * fan_in_fan_out by the kind of each layer. */
static const char inert_fields[] =
    "base_model_name_or_path revision inference_mode auto_mapping peft_version runtime_config "
    "fan_in_fan_out megatron_core qalora_group_size loftq_config eva_config corda_config "
    "astra_config lora_ga_config ensure_weight_tying";

pt_status pt_peft_folder_read(json_t **out, pt_arena *arena, const char *folder, const char *name,
                              pt_error *err)
{
    const char *path = pt_arena_printf(arena, "%s/%s", folder, name);
    size_t bytes = 0;
    const char *text = pt_tree_read_file(arena, path, &bytes);
    *out = NULL;
    if (!text)
        return pt_fail(err, PT_ERR_INPUT, "\"%s\" cannot be read: %s", path, strerror(errno));
    json_error_t fault;
    json_t *root = pt_json_parse(text, bytes, 0, &fault);
    if (!root)
        return pt_fail(err, PT_ERR_INPUT, "\"%s\", line %d: %s", path, fault.line, fault.text);
    if (json_is_object(root)) {
        *out = root;
        return PT_OK;
    }
    json_decref(root);
    return pt_fail(err, PT_ERR_INPUT, "\"%s\" holds no JSON object", path);
}

static const char *folder_of(const pt_settings *s)
{
    return pt_settings_at(s, PATH_KEY)->text;
}

static void refuse_field(pt_settings *s, const char *file, const char *field, const char *text,
                         const char *wanted)
{
    pt_settings_report(
        s, RULE, PATH_KEY, NULL,
        FORMAT("%s is %s in %s/%s, but ptrain %s", field, text, folder_of(s), file, wanted),
        "To go on from this adapter, merge it with PEFT's merge_and_unload(), and "
        "name the result in " FOLDER_KEY ".");
}

static void check_field(pt_settings *s, const char *field, const json_t *value)
{
    const char *text = pt_field_text(s->arena, value);
    for (int i = 0; i < PT_LENGTH(choices); i++) {
        if (strcmp(field, choices[i].field) != 0)
            continue;
        if (!json_is_null(value) && !pt_words_have(choices[i].values, text))
            refuse_field(s, PT_PEFT_CONFIG, field, text,
                         FORMAT("takes only: %s", choices[i].values));
        return;
    }
    bool is_known = pt_words_have(matched_fields, field) || pt_words_have(inert_fields, field);
    for (int i = 0; i < PT_LENGTH(rows); i++)
        is_known |= strcmp(field, rows[i].field) == 0;
    if (!is_known && pt_field_is_truthy(value))
        refuse_field(s, PT_PEFT_CONFIG, field, text, "does not implement that option");
}

/* Reads a key's value from a field, or reports the field. */
static bool parse(pt_settings *s, const char *key, const char *file, const char *field,
                  const char *text, pt_value *out)
{
    const pt_key *row = pt_schema_find(key);
    *out = (pt_value){.set = true, .text = row->type == PT_NAMES ? text : NULL};
    const char *wanted =
        row->type == PT_NAMES
            ? NULL
            : pt_settings_parse(s->arena, row, &(pt_node){.kind = PT_SCALAR, .text = text}, out);
    if (wanted)
        refuse_field(s, file, field, text, FORMAT("takes %s", wanted));
    return !wanted;
}

static void take_rows(pt_settings *s, const json_t *config)
{
    for (int i = 0; i < PT_LENGTH(rows); i++) {
        const json_t *field = pt_field_of(config, rows[i].field);
        const char *key = rows[i].key;
        pt_value *value = pt_settings_at(s, key), given;
        if (!parse(s, key, PT_PEFT_CONFIG, rows[i].field,
                   field ? pt_field_text(s->arena, field) : rows[i].fallback, &given))
            value->in_doubt = true;
        else if (!value->written)
            *value = given;
        else if (!rows[i].is_default && !value->in_doubt && value->number != given.number)
            pt_settings_report(s, RULE, FORMAT("%s " PATH_KEY, key), NULL,
                               FORMAT("%s is %s, but %s/" PT_PEFT_CONFIG " makes it %s (%s)", key,
                                      pt_settings_show(s, key, value), folder_of(s),
                                      pt_settings_show(s, key, &given), rows[i].field),
                               FORMAT("Remove %s: the adapter's folder supplies it.", key));
    }
}

static bool has_written_targets(const pt_settings *s)
{
    return pt_settings_at(s, TARGETS_KEY)->written || pt_settings_at(s, EXCLUSIONS_KEY)->written;
}

/* Takes a key from an object of keys, unless it is written. */
static void take_key(pt_settings *s, const json_t *keys, const char *key)
{
    const json_t *member = pt_field_of(keys, key);
    bool is_target = pt_schema_find(key)->type == PT_NAMES;
    pt_value *value = pt_settings_at(s, key), given;
    const char *text = json_is_string(member) ? FORMAT("%s", json_string_value(member))
                                              : pt_field_text(s->arena, member);
    if (member && !value->written && !(is_target && has_written_targets(s)) &&
        parse(s, key, PT_PEFT_FORM, key, text, &given))
        *value = given;
}

static json_t *read_or_report(pt_settings *s, const char *name)
{
    json_t *root;
    pt_error err;
    if (pt_peft_folder_read(&root, s->arena, folder_of(s), name, &err) != PT_OK)
        pt_settings_report(s, RULE, PATH_KEY, NULL, FORMAT("%s", err.message),
                           "Correct it, or download it again.");
    return root;
}

/* A run that has checkpoints needs no more of the folder than they record. */
static void stand_in_for_folder(pt_settings *s)
{
    json_t *record = pt_settings_record_naming(s, PATH_KEY, &(const char *){NULL});
    if (!record)
        pt_settings_report(s, "peft-folder-unseen", PATH_KEY, NULL,
                           FORMAT("%s has no " PT_PEFT_CONFIG, folder_of(s)),
                           "Name a folder that PEFT's save_pretrained() or ptrain export --adapter "
                           "wrote.");
    for (int i = 0; i < PT_LENGTH(rows); i++)
        take_key(s, record, rows[i].key);
    for (const char *const *key = pt_peft_form_keys; *key; key++)
        take_key(s, record, *key);
    json_decref(record);
}

/* PEFT writes this pattern itself, when gate_proj and up_proj name stacked experts. Matching checks
 * later that it covers those and nothing else. */
static bool doubles_gate_up(const json_t *config, double rank)
{
    const char *pattern;
    json_t *value;
    json_object_foreach (pt_field_of(config, "rank_pattern"), pattern, value)
        if (pt_file_has_suffix(pattern, "gate_up_proj") && json_number_value(value) == 2 * rank)
            return true;
    return false;
}

void pt_settings_import_adapters(pt_settings *s)
{
    const pt_value *path = pt_settings_at(s, PATH_KEY);
    if (!path->set || path->in_doubt)
        return;
    if (!pt_import_holds(s, path->text, PT_PEFT_CONFIG)) {
        stand_in_for_folder(s);
        return;
    }
    json_t *config = read_or_report(s, PT_PEFT_CONFIG), *value;
    const char *field;
    json_object_foreach (config, field, value)
        check_field(s, field, value);
    if (config)
        take_rows(s, config);

    /* PEFT gives each expert factors of its own. */
    json_t *form = pt_import_holds(s, path->text, PT_PEFT_FORM)
                       ? read_or_report(s, PT_PEFT_FORM)
                       : json_pack("{sb sb}", "peft.share_expert_adapters", false,
                                   "peft.double_expert_fc1_rank",
                                   doubles_gate_up(config, pt_settings_at(s, "peft.dim")->number));
    for (const char *const *key = pt_peft_form_keys; *key; key++)
        take_key(s, form, *key);
    json_decref(form);
    json_decref(config);
}

bool pt_settings_match_adapters(pt_settings *s, const pt_config *config)
{
    const char *folder = config->peft.adapter_path, *targets = NULL;
    if (!folder || !s->request->match_adapters || !pt_import_holds(s, folder, PT_PEFT_CONFIG))
        return false;
    bool is_written = has_written_targets(s);
    bool is_known = is_written || pt_import_holds(s, folder, PT_PEFT_FORM);
    pt_error err;
    if (s->request->match_adapters(is_known ? NULL : &targets, s->arena, config, &err) != PT_OK) {
        pt_settings_report(s, RULE,
                           is_written ? TARGETS_KEY " " EXCLUSIONS_KEY " " PATH_KEY : PATH_KEY,
                           NULL, FORMAT("%s", err.message),
                           is_written ? "Remove " TARGETS_KEY " and " EXCLUSIONS_KEY
                                        ": the adapter's folder supplies the targets."
                                      : "Name the model that these adapters were trained on; or "
                                        "merge them with PEFT's merge_and_unload(), and start from "
                                        "the result.");
        return false;
    }
    if (targets)
        *pt_settings_at(s, TARGETS_KEY) = (pt_value){.set = true, .text = targets};
    return targets != NULL;
}
