#include "checkpoint/foreign/hf_members.h"

#include "base/count.h"
#include "checkpoint/foreign/assets.h"
#include "config/import/importer.h"
#include "config/words.h"
#include "families/fields.h"
#include "families/quantisation.h"
#include "families/registry.h"

/* These members describe the imported weights, which training replaces. */
#define WEIGHT_MEMBERS "_name_or_path transformers_weights num_mtp_layers " PT_QUANTISATION_FIELD

/* These members follow the run, whatever its architecture. */
#define RUN_MEMBERS "model_type architectures dtype torch_dtype max_position_embeddings"

/* These members would win over the fields of RoPE that export writes. */
#define ROPE_ALIASES "rope_parameters original_max_position_embeddings"

/* Each list of members is one text with spaces between the names. Adding NULL adds nothing. */
static const char *add_member(pt_arena *arena, const char *list, const char *name)
{
    return name ? pt_arena_printf(arena, "%s %s", list, name) : list;
}

/* Adds the name that `pick` returns for each of the family's rows. */
static const char *add_rows(pt_arena *arena, const char *list, const pt_family *family,
                            const char *(*pick)(const pt_family_row *row))
{
    const pt_family_row *tables[] = {pt_family_rows(arena, family),
                                     pt_family_expert_rows(arena, family)};
    for (int i = 0; i < PT_LENGTH(tables); i++)
        for (const pt_family_row *row = tables[i]; pt_family_is_row(row); row++)
            list = add_member(arena, list, pick(row));
    return list;
}

static const char *alias_of(const pt_family_row *row)
{
    return row->alias;
}

static const char *exported_field(const pt_family_row *row)
{
    return row->is_import_only ? NULL : row->field;
}

/* A field that only gives a default, such as a dropout, follows the run. If export does not write
 * the field, it still drops the alias, which a hook may then write afresh. */
static const char *training_field(const pt_family_row *row)
{
    if (row->reading != PT_READ_AS_DEFAULT)
        return NULL;
    return row->is_import_only ? row->alias : row->field;
}

/* Another family would misread these members, or would not overwrite them. */
static const char *add_architectures(pt_arena *arena, const char *list)
{
    list = add_member(arena, list, "auto_map sliding_window layer_types partial_rotary_factor");
    for (int i = 0; i < pt_family_count; i++) {
        const pt_family *family = pt_families[i];
        list = add_rows(arena, list, family, exported_field);
        list = add_member(arena, list, family->hook_fields);
        list = add_member(arena, list, family->window.switch_field);
        list = add_member(arena, list, family->window.first_layer_field);
    }
    return list;
}

static bool has_module(pt_arena *arena, const pt_manifest *manifest, const json_t *reference)
{
    for (size_t i = 0; i < json_array_size(reference); i++)
        if (!has_module(arena, manifest, json_array_get(reference, i)))
            return false;
    /* A reference is "module.Class", after "owner/repository--" if the code is on the hub. */
    const char *text = json_string_value(reference), *dot = text ? strrchr(text, '.') : NULL;
    if (!dot || strstr(text, "--"))
        return true;
    const char *wanted = pt_arena_printf(arena, "%.*s.py", (int)(dot - text), text);
    for (int64_t i = 0; i < manifest->n_files; i++) {
        const char *path = pt_asset_path(arena, manifest->files[i].name);
        if (path && strcmp(path, wanted) == 0)
            return true;
    }
    return false;
}

void pt_hf_members_check_code(json_t *imported, pt_arena *arena, const pt_manifest *manifest)
{
    json_t *map = json_object_get(imported, "auto_map"), *reference;
    bool is_whole = json_object_size(map) > 0;
    const char *name;
    json_object_foreach (map, name, reference)
        is_whole &= has_module(arena, manifest, reference);
    if (!is_whole)
        json_object_del(imported, "auto_map");
}

json_t *pt_hf_members_copy(pt_arena *arena, const json_t *imported, const pt_family *family,
                           bool is_same_family)
{
    const char *dropped = add_rows(arena, WEIGHT_MEMBERS " " ROPE_ALIASES, family, alias_of);
    if (imported && !is_same_family)
        dropped = add_architectures(arena, dropped);
    json_t *root = json_object(), *value;
    const char *name;
    json_object_foreach ((json_t *)imported, name, value)
        if (!pt_words_have(dropped, name))
            json_object_set_new(root, name, json_deep_copy(value));
    return root;
}

void pt_hf_members_keep_rope(json_t *rope_scaling, const json_t *imported)
{
    static const char ours[] =
        "type rope_type rope_theta factor original_max_position_embeddings low_freq_factor "
        "high_freq_factor beta_fast beta_slow truncate mscale mscale_all_dim attention_factor "
        "short_factor long_factor partial_rotary_factor";
    json_t *rope = pt_field_rope(imported), *type = json_object_get(rope_scaling, "rope_type"),
           *value;
    /* DeepSeek's own code reads only the older name. */
    if (type && (json_object_get(rope, "type") || json_object_get(imported, "auto_map")))
        json_object_set(rope_scaling, "type", type);
    bool is_same = (json_equal(type, json_object_get(rope, "rope_type")) ||
                    json_equal(type, json_object_get(rope, "type"))) &&
                   json_number_value(json_object_get(rope, "factor")) ==
                       json_number_value(json_object_get(rope_scaling, "factor"));
    const char *name;
    json_object_foreach (rope, name, value)
        if (is_same && !pt_words_have(ours, name))
            json_object_set(rope_scaling, name, value);
}

/* Importing forgives a quoted number, or 8.0 for a count, and transformers does not. */
static bool is_well_spelt(pt_arena *arena, json_t *value, const json_t *ours)
{
    json_t *written = json_pack("[O]", value), *plain = json_deep_copy(written);
    pt_import_respell(&(pt_settings){.arena = arena}, plain);
    bool is_plain = json_equal(written, plain) && !(json_is_real(value) && json_is_integer(ours));
    json_decref(written);
    json_decref(plain);
    return is_plain;
}

void pt_hf_members_restore(json_t *root, pt_arena *arena, const json_t *imported,
                           const pt_family *family)
{
    const char *run_members = add_rows(arena, RUN_MEMBERS, family, training_field);
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)imported, name, value) {
        const json_t *ours = json_object_get(root, name);
        if (!pt_words_have(WEIGHT_MEMBERS, name) && !(ours && pt_words_have(run_members, name)) &&
            is_well_spelt(arena, value, ours))
            json_object_set(root, name, value);
    }
}
