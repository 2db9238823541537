/* Imports the rotation of queries and keys, as transformers computes it. */
#include <string.h>

#include "config/bridge/gemma.h"
#include "config/import/importer.h"
#include "config/layers.h"
#include "config/longrope.h"
#include "config/yarn.h"

#define POSITIONS_KEY "model.position_embedding_type"

static bool is_latent(const pt_importer *im)
{
    return pt_settings_at(im->settings, LATENT_KEY)->number != 0;
}

static void import_context(pt_importer *im, const char *key, const json_t *rope)
{
    const char *name = "original_max_position_embeddings";
    const json_t *root = im->conversion.root, *owner = pt_field_of(root, name) ? root : rope;
    if (pt_field_of(owner, name))
        pt_import_field(im, key, owner, name);
    else
        pt_import_field(im, key, root, "max_position_embeddings");
}

static void import_llama3(pt_importer *im, const json_t *rope)
{
    pt_import_field(im, "model.rope_scaling_factor", rope, "factor");
    pt_import_field(im, "model.low_freq_factor", rope, "low_freq_factor");
    pt_import_field(im, "model.high_freq_factor", rope, "high_freq_factor");
    import_context(im, "model.old_context_len", rope);
}

/* Returns whether the field is given. transformers reads a 0 as it does an absent one. */
static bool import_nonzero(pt_importer *im, const char *key, const json_t *rope, const char *name,
                           double otherwise)
{
    const json_t *field = pt_field_of(rope, name);
    bool given = field && !(json_is_number(field) && json_number_value(field) == 0);
    if (given)
        pt_import_field(im, key, rope, name);
    else
        pt_import_number(im, key, name, otherwise);
    return given;
}

static void import_yarn(pt_importer *im, const json_t *rope)
{
    pt_settings *s = im->settings;
    const pt_yarn_keys *keys = pt_yarn_keys_of(is_latent(im));
    import_context(im, keys->original_context, rope);
    if (json_is_null(json_object_get(rope, "factor")))
        pt_import_number(
            im, keys->factor, "the ratio of the two contexts",
            json_number_value(pt_field_of(im->conversion.root, "max_position_embeddings")) /
                GET(keys->original_context));
    else
        pt_import_field(im, keys->factor, rope, "factor");
    import_nonzero(im, keys->beta_fast, rope, "beta_fast", 32);
    import_nonzero(im, keys->beta_slow, rope, "beta_slow", 1);
    const json_t *truncate = json_object_get(rope, "truncate");
    pt_import_flag(im, YARN_ROUNDING_KEY, "truncate", !truncate || pt_field_is_truthy(truncate));

    /* Unlike Megatron, transformers takes the amplitude from the mscales only if it has both. */
    bool has_mscale = import_nonzero(im, keys->mscale, rope, "mscale", 1);
    bool has_all_dim = import_nonzero(im, keys->mscale_all_dim, rope, "mscale_all_dim", 0);
    if (pt_field_of(rope, "attention_factor"))
        pt_import_field(im, "imported.yarn_amplitude", rope, "attention_factor");
    else if (!has_mscale || !has_all_dim)
        pt_import_number(im, "imported.yarn_amplitude", "factor",
                         pt_yarn_magnitude(GET(keys->factor), 1));
}

static bool is_written_as(const pt_settings *s, const char *key, double number)
{
    return pt_settings_at(s, key)->written && pt_settings_at(s, key)->number == number;
}

/* Whether the written keys leave each kind of RoPE scaling off, or give it a factor of 1. */
static bool keys_scale_nothing(const pt_importer *im, const pt_yarn_keys *yarn)
{
    const pt_settings *s = im->settings;
    bool has_yarn = is_latent(im) ? is_written_as(s, "model.rope_type", true)
                                  : is_written_as(s, POSITIONS_KEY, PT_YARN_POSITIONS);
    bool has_bands = is_written_as(s, "model.rope_scaling", true);
    return (!has_yarn || is_written_as(s, yarn->factor, 1)) &&
           (!has_bands || is_written_as(s, "model.rope_scaling_factor", 1));
}

/* Any scaling by a factor of 1 is plain RoPE, and latent attention rotates under every
 * position_embedding_type but learned_absolute. */
static void excuse_same_rotation(pt_importer *im, const json_t *rope, bool is_scaled)
{
    pt_settings *s = im->settings;
    bool latent = is_latent(im);
    if (latent && !is_written_as(s, POSITIONS_KEY, PT_LEARNED_POSITIONS))
        pt_import_excuse(im, POSITIONS_KEY);
    const json_t *amplitude = pt_field_of(rope, "attention_factor");
    bool is_plain = !is_scaled || (json_number_value(pt_field_of(rope, "factor")) == 1 &&
                                   (!amplitude || json_number_value(amplitude) == 1));
    const pt_yarn_keys *yarn = pt_yarn_keys_of(latent);
    if (!is_plain || !keys_scale_nothing(im, yarn))
        return;
    if (is_written_as(s, yarn->factor, 1))
        pt_import_excuse(im, FORMAT("%s %s %s %s %s %s " YARN_ROUNDING_KEY, yarn->factor,
                                    yarn->original_context, yarn->beta_fast, yarn->beta_slow,
                                    yarn->mscale, yarn->mscale_all_dim));
    if (is_written_as(s, POSITIONS_KEY, PT_YARN_POSITIONS) ||
        is_written_as(s, POSITIONS_KEY, PT_ROPE))
        pt_import_excuse(im, POSITIONS_KEY);
    pt_import_excuse(im, "model.rope_type model.rope_scaling model.low_freq_factor "
                         "model.high_freq_factor model.old_context_len");
}

/* A written list stays in `written`, for resolving to compare. */
static void import_factors(pt_importer *im, const char *key, const json_t *rope, const char *name)
{
    pt_settings *s = im->settings;
    const json_t *list = pt_field_of(rope, name);
    const char *text = NULL;
    bool is_list = json_array_size(list) <= PT_WIDEST_HEAD / 2;
    for (size_t i = 0; is_list && i < json_array_size(list); i++) {
        is_list = json_is_number(json_array_get(list, i));
        text = FORMAT("%s%s%s", i ? text : "", i ? " " : "",
                      pt_field_text(s->arena, json_array_get(list, i)));
    }
    pt_value *value = pt_settings_at(s, key);
    if (is_list && pt_longrope_read(text, NULL, 0) > 0) {
        value->set = true;
        value->text = text;
    } else {
        pt_import_refuse_value(im, name, pt_field_text(s->arena, list),
                               "a list of numbers in [1e-9, 1e9]");
        pt_settings_at(s, SHORT_FACTORS_KEY)->in_doubt = true;
        pt_settings_at(s, LONG_FACTORS_KEY)->in_doubt = true;
    }
}

static void import_longrope(pt_importer *im, const json_t *rope)
{
    pt_settings *s = im->settings;
    import_factors(im, SHORT_FACTORS_KEY, rope, "short_factor");
    import_factors(im, LONG_FACTORS_KEY, rope, "long_factor");
    import_context(im, LONGROPE_CONTEXT_KEY, rope);
    if (pt_field_of(rope, "attention_factor")) {
        pt_import_field(im, LONGROPE_AMPLITUDE_KEY, rope, "attention_factor");
        return;
    }
    const json_t *factor = pt_field_of(rope, "factor");
    double original = GET(LONGROPE_CONTEXT_KEY);
    double context =
        factor ? json_number_value(factor) * original
               : json_number_value(pt_field_of(im->conversion.root, "max_position_embeddings"));
    pt_import_number(im, LONGROPE_AMPLITUDE_KEY, "the ratio of the two contexts",
                     pt_longrope_amplitude(context, original));
}

/* Returns the rope's own member, or else the root's field. */
static const json_t *member_or_field(const pt_importer *im, const json_t *rope, const char *name)
{
    return pt_field_of(pt_field_of(rope, name) ? rope : im->conversion.root, name);
}

static void import_share(pt_importer *im, const json_t *rope)
{
    const char *name = "partial_rotary_factor";
    const json_t *share = member_or_field(im, rope, name);
    if (share && im->conversion.family->rope.may_be_partial) {
        pt_import_fix(im, "model.rotary_percent", name, pt_field_text(im->settings->arena, share));
        return;
    }
    if (share && json_number_value(share) != 1)
        pt_field_refuse(&im->conversion, name, share);
    pt_import_fix(im, "model.rotary_percent", "model_type", "1");
}

static void import_rotation(pt_importer *im, const json_t *imported)
{
    pt_settings *s = im->settings;
    json_t *rope = pt_import_override_rope(im, imported);
    const char *type = pt_field_rope_type(s->arena, rope);
    bool linear = strcmp(type, "linear") == 0, llama3 = strcmp(type, "llama3") == 0;
    bool yarn = strcmp(type, "yarn") == 0, longrope = strcmp(type, "longrope") == 0;
    bool latent = is_latent(im);
    if (linear || llama3 || longrope ? latent : !yarn && strcmp(type, "default") != 0)
        pt_import_refuse(im, FORMAT("rope_type is %s, which ptrain does not implement", type),
                         "Start from a model without it.");
    if (pt_field_of(rope, "factor") && !pt_field_of(rope, "rope_type") &&
        !pt_field_of(rope, "type"))
        pt_import_refuse(im, "RoPE's scaling has a factor but no rope_type",
                         "Add the rope_type to config.json, or remove the factor.");
    import_share(im, rope);

    excuse_same_rotation(im, rope, linear || llama3 || yarn || longrope);
    pt_import_fix(im, "model.rotary_base", "rope_theta",
                  pt_field_text(s->arena, member_or_field(im, rope, "rope_theta")));
    pt_import_fix(im, POSITIONS_KEY, "rope_type", yarn && !latent ? "yarn" : "rope");
    if (latent)
        pt_import_fix(im, "model.rope_type", "rope_type", yarn ? "yarn" : "rope");
    pt_import_flag(im, "model.rope_scaling", "rope_type", llama3);
    if (linear)
        pt_import_field(im, "model.seq_len_interpolation_factor", rope, "factor");
    else
        pt_import_fix(im, "model.seq_len_interpolation_factor", "rope_type", "1");
    if (llama3)
        import_llama3(im, rope);
    if (yarn)
        import_yarn(im, rope);
    if (longrope && !latent)
        import_longrope(im, rope);
    json_decref(rope);
}

static void import_window_base(pt_importer *im, const json_t *rope)
{
    pt_conversion *c = &im->conversion;
    const json_t *share = pt_field_of(rope, "partial_rotary_factor");
    if (strcmp(pt_field_rope_type(c->arena, rope), "default") != 0 ||
        (share && json_number_value(share) != 1) || (rope && !json_is_object(rope)))
        pt_field_refuse(c, "rope_parameters' " PT_SLIDING_LAYER, rope);
    bool has_own = pt_field_of(rope, "rope_theta");
    const char *name = has_own ? "rope_theta" : c->family->rope.window_base_field;
    const json_t *base = pt_field_of(has_own ? rope : c->root, name);
    /* The key's 0 would mean the other layers' rotation. */
    double written = pt_settings_at(im->settings, WINDOW_BASE_KEY)->number;
    if (json_number_value(base) <= 0)
        pt_import_refuse_value(im, name, pt_field_text(c->arena, base), "a positive number");
    else if (written == 0 ||
             !pt_import_replaces_rotation(im, WINDOW_BASE_KEY, name, json_number_value(base)))
        pt_import_fix(im, WINDOW_BASE_KEY, name, pt_field_text(c->arena, base));
}

/* rope_parameters has an entry for each type of layer, and rope_scaling adds to the full ones'. */
static void import_by_layer_type(pt_importer *im)
{
    pt_conversion *c = &im->conversion;
    json_t *entries = pt_field_of(c->root, "rope_parameters");
    json_t *scaling = pt_field_of(c->root, "rope_scaling");
    size_t n_known = (json_object_get(entries, PT_FULL_LAYER) != NULL) +
                     (json_object_get(entries, PT_SLIDING_LAYER) != NULL);
    if (entries && (!json_is_object(entries) || json_object_size(entries) > n_known))
        pt_import_refuse(im, "rope_parameters has members that transformers would pass over",
                         "Put them under " PT_FULL_LAYER " and " PT_SLIDING_LAYER
                         " in config.json.");
    if (scaling && !json_is_object(scaling))
        pt_field_refuse(c, "rope_scaling", scaling);
    if (pt_field_of(scaling, "type") && !pt_field_of(scaling, "rope_type"))
        pt_import_refuse(im, "rope_scaling has a type, which only transformers 4 reads here",
                         "Rename it to rope_type in config.json.");

    json_t *full = json_object();
    json_object_update(full, pt_field_of(entries, PT_FULL_LAYER));
    json_object_update(full, scaling);
    import_rotation(im, full);
    json_decref(full);
    import_window_base(im, pt_field_of(entries, PT_SLIDING_LAYER));
}

void pt_import_rope(pt_importer *im)
{
    pt_conversion *c = &im->conversion;
    if (c->family->rope.window_base_field) {
        import_by_layer_type(im);
        return;
    }
    const json_t *rope = pt_field_rope(c->root);
    bool by_layer_type = pt_field_of(rope, PT_FULL_LAYER) || pt_field_of(rope, PT_SLIDING_LAYER);
    if (by_layer_type || (rope && !json_is_object(rope)))
        pt_field_refuse(c, pt_field_is_on(c, "rope_scaling") ? "rope_scaling" : "rope_parameters",
                        rope);
    import_rotation(im, rope);
    pt_import_fix(im, WINDOW_BASE_KEY, "model_type", "0");
}
