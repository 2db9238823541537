/* Imports the rotation of queries and keys, as transformers computes it. */
#include <string.h>

#include "config/import/importer.h"
#include "config/layers.h"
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

/* transformers 4 has rope_scaling beside rope_theta; 5 has both within rope_parameters. */
void pt_import_rope(pt_importer *im)
{
    const char *name =
        pt_field_is_on(&im->conversion, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    const json_t *rope = pt_field_of(im->conversion.root, name), *root = im->conversion.root;
    bool by_layer_type = pt_field_of(rope, PT_FULL_LAYER) || pt_field_of(rope, PT_SLIDING_LAYER);
    if (by_layer_type || (rope && !json_is_object(rope)))
        pt_field_refuse(&im->conversion, name, rope);

    const json_t *kind = pt_field_of(rope, pt_field_of(rope, "rope_type") ? "rope_type" : "type");
    const char *type = kind ? pt_field_text(im->settings->arena, kind) : "default";
    bool linear = strcmp(type, "linear") == 0, llama3 = strcmp(type, "llama3") == 0;
    bool yarn = strcmp(type, "yarn") == 0, latent = is_latent(im);
    if (linear || llama3 ? latent : !yarn && strcmp(type, "default") != 0)
        pt_field_refuse(&im->conversion, "rope_type", kind);
    const char *share = "partial_rotary_factor";
    const json_t *rotated = pt_field_of(pt_field_of(rope, share) ? rope : root, share);
    if (rotated && json_number_value(rotated) != 1)
        pt_field_refuse(&im->conversion, share, rotated);

    excuse_same_rotation(im, rope, linear || llama3 || yarn);
    pt_import_field(im, "model.rotary_base", pt_field_of(rope, "rope_theta") ? rope : root,
                    "rope_theta");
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
}
