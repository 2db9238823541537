/* Rules on latent attention, on YaRN, and on layers without RoPE. */
#include <string.h>

#include "config/rules/terms.h"
#include "config/yaml/scalar.h"
#include "config/yarn.h"

#define YARN ON("model.yarn.factor")
#define LATENT_KEYS                                                                                \
    "model.q_lora_rank model.kv_lora_rank model.qk_head_dim model.qk_pos_emb_head_dim "            \
    "model.v_head_dim model.rope_type"
#define LATENT_BAND_KEYS                                                                           \
    "model.original_max_position_embeddings model.beta_fast model.beta_slow model.mscale"
#define LATENT_YARN_KEYS "model.rotary_scaling_factor " LATENT_BAND_KEYS " model.mscale_all_dim"
#define PLAIN_YARN_KEYS                                                                            \
    "model.yarn_rotary_scaling_factor model.yarn_original_max_position_embeddings "                \
    "model.yarn_beta_fast model.yarn_beta_slow model.yarn_mscale model.yarn_mscale_all_dim"
#define SCALING_KEYS "model.rope_scaling model.seq_len_interpolation_factor"

static bool positions_say_yarn(pt_settings *s)
{
    const pt_node *written = pt_settings_read(s, "model.position_embedding_type")->written;
    return written && written->kind == PT_SCALAR && pt_scalar_same_name(written->text, "yarn");
}

static bool period_uneven(pt_settings *s)
{
    const pt_node *written = pt_settings_read(s, NO_ROPE_KEY)->written;
    double period = 0;
    return written && written->kind == PT_SCALAR && pt_scalar_number(written->text, &period) &&
           period >= 1 && !pt_divides(period, GET("model.num_layers"));
}

/* clang-format off */
WHEN(attention_mixed, PATTERN && strchr(PATTERN, pt_sublayer_kinds[PT_PLAIN_ATTENTION].symbol) &&
     (LATENT || ON(LATENT_KEY)))
WHEN(latent_keys_foreign, LATENT && CHANGED("model.add_qkv_bias model.rotary_percent " SCALING_KEYS))
WHEN(rope_types_differ, LATENT && !YARN && positions_say_yarn(s))
WHEN(rotated_width_odd, LATENT && !pt_divides(2, GET("rotary_width")))
WHEN(latent_keys_unused, CHANGED(LATENT_KEYS) && !LATENT && !attention_mixed(s))

WHEN(scaled_twice, YARN && !LATENT && CHANGED(SCALING_KEYS))
WHEN(yarn_band_reversed, GET("model.yarn.beta_fast") < GET("model.yarn.beta_slow"))
WHEN(yarn_base_small, YARN && GET("model.rotary_base") <= 1)
WHEN(plain_yarn_unused, (CHANGED(PLAIN_YARN_KEYS) && (LATENT || !YARN)) ||
     (CHANGED(YARN_ROUNDING_KEY) && !YARN))
WHEN(scales_scores, LATENT && !IS_SET("model.family") && ON("model.mscale_all_dim"))
WHEN(latent_yarn_unused, CHANGED(scales_scores(s) ? LATENT_BAND_KEYS : LATENT_YARN_KEYS) &&
     !(LATENT && YARN) && !attention_mixed(s))

WHEN(skips_rope, WRITTEN(NO_ROPE_KEY) && !IS_SET("model.family") && IS_SET(UNROTATED_ROW))
WHEN(latents_skip_rope, skips_rope(s) && LATENT)
WHEN(rope_skips_unused, skips_rope(s) && !LATENT && GET("model.position_embedding_type") != PT_ROPE)

const pt_rule pt_latent_rules[] = {
    {"pattern", PT_REFUSE, attention_mixed, PATTERN_KEY " " LATENT_KEY,
     "the pattern {" PATTERN_KEY "} has plain attention (*) in a model with latent attention",
     "Write + for every *; or write no +, and remove " LATENT_KEY "."},
    {"mla", PT_REFUSE, latent_keys_foreign, "model.add_qkv_bias model.rotary_percent " SCALING_KEYS,
     "latent attention has no biases on its heads, and no RoPE settings but its base and YaRN: {*}",
     "Remove them. model.qk_pos_emb_head_dim sets the rotated width, and model.rope_type the scaling."},
    {"mla", PT_REFUSE, rope_types_differ, "model.position_embedding_type model.rope_type",
     "model.position_embedding_type is yarn, but latent attention follows model.rope_type, which is "
     "rope",
     "Set model.rope_type=yarn, or model.position_embedding_type=rope."},
    {"rotary-width", PT_REFUSE, rotated_width_odd, "model.qk_pos_emb_head_dim",
     "RoPE rotates pairs, but model.qk_pos_emb_head_dim is {rotary_width}",
     "Set model.qk_pos_emb_head_dim to an even number."},
    {"mla-unused", PT_WARN, latent_keys_unused, LATENT_KEYS " " LATENT_KEY,
     "no layer has latent attention, so its keys have no effect: {*}",
     "Set " LATENT_KEY "=true, or write + in the pattern, or remove them."},

    {"yarn", PT_REFUSE, scaled_twice, SCALING_KEYS " model.position_embedding_type",
     "YaRN cannot be combined with another scaling of RoPE: {*}",
     "Remove the other scaling, or set model.position_embedding_type=rope."},
    {"yarn", PT_REFUSE, yarn_band_reversed,
     "model.yarn_beta_fast model.yarn_beta_slow model.beta_fast model.beta_slow",
     "YaRN's beta_fast of {model.yarn.beta_fast} is below its beta_slow of {model.yarn.beta_slow}",
     "Swap them."},
    {"yarn", PT_REFUSE, yarn_base_small, "model.rotary_base",
     "YaRN needs frequencies that fall, but their base is {model.rotary_base}",
     "Set model.rotary_base above 1."},
    {"rope-unused", PT_WARN, plain_yarn_unused,
     PLAIN_YARN_KEYS " " YARN_ROUNDING_KEY " model.position_embedding_type",
     "the yarn_ keys have no effect without YaRN in plain attention: {*}",
     "Set model.position_embedding_type=yarn, or remove them. Latent attention has keys of its own, "
     "such as model.rotary_scaling_factor."},
    {"rope-unused", PT_WARN, latent_yarn_unused, LATENT_YARN_KEYS " model.rope_type",
     "these keys have no effect without YaRN in latent attention: {*}",
     "Set model.rope_type=yarn, or remove them. Plain attention has keys of its own, such as "
     "model.yarn_rotary_scaling_factor."},

    {"rope-layers", PT_REFUSE,
     .message = NO_ROPE_KEY " cannot be read, or miscounts the layers"},
    {"mla", PT_REFUSE, latents_skip_rope, NO_ROPE_KEY " " LATENT_KEY,
     "latent attention rotates in every layer, so " NO_ROPE_KEY " cannot leave any out",
     "Remove " NO_ROPE_KEY ", or use plain attention."},
    {"rope-unused", PT_WARN, rope_skips_unused, NO_ROPE_KEY " model.position_embedding_type",
     NO_ROPE_KEY " has no effect with {model.position_embedding_type} positions",
     "Set model.position_embedding_type=rope, or remove " NO_ROPE_KEY "."},
    {"rope-period", PT_UPSTREAM_LIMIT, period_uneven, NO_ROPE_KEY " model.num_layers",
     "Megatron refuses a " NO_ROPE_KEY " of {" NO_ROPE_KEY "} that does not divide "
     "{model.num_layers} layers",
     "For Megatron, write it as a list, with a 1 for each layer without RoPE."},
    {0},
};
/* clang-format on */
