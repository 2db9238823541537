#include "checkpoint/foreign/hf_members.h"

#include "checkpoint/foreign/assets.h"
#include "config/import/importer.h"
#include "config/words.h"

/* They describe the imported weights. */
#define OF_WEIGHTS "_name_or_path transformers_weights num_mtp_layers "

/* They follow the run, whatever its architecture. */
#define OF_RUN                                                                                     \
    "model_type architectures dtype torch_dtype max_position_embeddings attention_dropout "        \
    "resid_pdrop embd_pdrop attn_pdrop num_nextn_predict_layers "

/* They would win over the spellings that we write. */
#define ALIASES                                                                                    \
    "hidden_size num_hidden_layers num_attention_heads rope_parameters "                           \
    "original_max_position_embeddings num_experts num_local_experts "

/* Another family would misread them, or does not overwrite them. */
#define OF_FAMILY                                                                                  \
    "auto_map attention_bias mlp_bias sliding_window use_sliding_window max_window_layers "        \
    "layer_types head_dim n_embd n_layer n_head n_inner n_positions n_routed_experts "             \
    "num_experts_per_tok moe_intermediate_size norm_topk_prob decoder_sparse_step "                \
    "mlp_only_layers "

static bool has_module(pt_arena *arena, const pt_manifest *manifest, const json_t *reference)
{
    for (size_t i = 0; i < json_array_size(reference); i++)
        if (!has_module(arena, manifest, json_array_get(reference, i)))
            return false;
    /* It is "module.Class", after "owner/repository--" if the code is on the hub. */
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

json_t *pt_hf_members_copy(const json_t *imported, bool is_same_family)
{
    json_t *root = json_object(), *value;
    const char *name;
    json_object_foreach ((json_t *)imported, name, value)
        if (!pt_words_have(is_same_family ? OF_WEIGHTS ALIASES : OF_WEIGHTS ALIASES OF_FAMILY,
                           name))
            json_object_set_new(root, name, json_deep_copy(value));
    return root;
}

static json_t *rope_of(const json_t *imported)
{
    json_t *scaling = json_object_get(imported, "rope_scaling");
    return json_object_size(scaling) ? scaling : json_object_get(imported, "rope_parameters");
}

void pt_hf_members_keep_rope(json_t *rope_scaling, const json_t *imported)
{
    static const char ours[] =
        "type rope_type rope_theta factor original_max_position_embeddings low_freq_factor "
        "high_freq_factor beta_fast beta_slow truncate mscale mscale_all_dim attention_factor";
    json_t *rope = rope_of(imported), *type = json_object_get(rope_scaling, "rope_type"), *value;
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

void pt_hf_members_restore(json_t *root, pt_arena *arena, const json_t *imported)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)imported, name, value) {
        const json_t *ours = json_object_get(root, name);
        if (!pt_words_have(OF_WEIGHTS, name) && !(ours && pt_words_have(OF_RUN, name)) &&
            is_well_spelt(arena, value, ours))
            json_object_set(root, name, value);
    }
}
