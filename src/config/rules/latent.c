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
    {.id = "pattern", .kind = PT_REFUSE, .broken = attention_mixed,
     .keys = PATTERN_KEY " " LATENT_KEY,
     .message = "the pattern {" PATTERN_KEY "} has plain attention (*) in a model with latent "
                "attention",
     .fix = "Write + for every *; or write no +, and remove " LATENT_KEY "."},
    {.id = "mla", .kind = PT_REFUSE, .broken = latent_keys_foreign,
     .keys = "model.add_qkv_bias model.rotary_percent " SCALING_KEYS,
     .message = "latent attention has no biases on its heads, and no RoPE settings but its base "
                "and YaRN: {*}",
     .fix = "Remove them. model.qk_pos_emb_head_dim sets the rotated width, and model.rope_type "
            "the scaling."},
    {.id = "mla", .kind = PT_REFUSE, .broken = rope_types_differ,
     .keys = "model.position_embedding_type model.rope_type",
     .message = "model.position_embedding_type is yarn, but latent attention follows "
                "model.rope_type, which is rope",
     .fix = "Set model.rope_type=yarn, or model.position_embedding_type=rope."},
    {.id = "rotary-width", .kind = PT_REFUSE, .broken = rotated_width_odd,
     .keys = "model.qk_pos_emb_head_dim",
     .message = "RoPE rotates pairs, but model.qk_pos_emb_head_dim is {rotary_width}",
     .fix = "Set model.qk_pos_emb_head_dim to an even number."},
    {.id = "mla-unused", .kind = PT_WARN, .broken = latent_keys_unused,
     .keys = LATENT_KEYS " " LATENT_KEY,
     .message = "no layer has latent attention, so its keys have no effect: {*}",
     .fix = "Set " LATENT_KEY "=true, or write + in the pattern, or remove them."},

    {.id = "yarn", .kind = PT_REFUSE, .broken = scaled_twice,
     .keys = SCALING_KEYS " model.position_embedding_type",
     .message = "YaRN cannot be combined with another scaling of RoPE: {*}",
     .fix = "Remove the other scaling, or set model.position_embedding_type=rope."},
    {.id = "yarn", .kind = PT_REFUSE, .broken = yarn_band_reversed,
     .keys = "model.yarn_beta_fast model.yarn_beta_slow model.beta_fast model.beta_slow",
     .message = "YaRN's beta_fast of {model.yarn.beta_fast} is below its beta_slow of "
                "{model.yarn.beta_slow}",
     .fix = "Swap them."},
    {.id = "yarn", .kind = PT_REFUSE, .broken = yarn_base_small,
     .keys = "model.rotary_base",
     .message = "YaRN needs frequencies that fall, but their base is {model.rotary_base}",
     .fix = "Set model.rotary_base above 1."},
    {.id = "rope-unused", .kind = PT_WARN, .broken = plain_yarn_unused,
     .keys = PLAIN_YARN_KEYS " " YARN_ROUNDING_KEY " model.position_embedding_type",
     .message = "the yarn_ keys have no effect without YaRN in plain attention: {*}",
     .fix = "Set model.position_embedding_type=yarn, or remove them. Latent attention has keys "
            "of its own, such as model.rotary_scaling_factor."},
    {.id = "rope-unused", .kind = PT_WARN, .broken = latent_yarn_unused,
     .keys = LATENT_YARN_KEYS " model.rope_type",
     .message = "these keys have no effect without YaRN in latent attention: {*}",
     .fix = "Set model.rope_type=yarn, or remove them. Plain attention has keys of its own, such "
            "as model.yarn_rotary_scaling_factor."},

    {.id = "rope-layers", .kind = PT_REFUSE,
     .message = NO_ROPE_KEY " cannot be read, or miscounts the layers"},
    {.id = "mla", .kind = PT_REFUSE, .broken = latents_skip_rope,
     .keys = NO_ROPE_KEY " " LATENT_KEY,
     .message = "latent attention rotates in every layer, so " NO_ROPE_KEY " cannot leave any out",
     .fix = "Remove " NO_ROPE_KEY ", or use plain attention."},
    {.id = "rope-unused", .kind = PT_WARN, .broken = rope_skips_unused,
     .keys = NO_ROPE_KEY " model.position_embedding_type",
     .message = NO_ROPE_KEY " has no effect with {model.position_embedding_type} positions",
     .fix = "Set model.position_embedding_type=rope, or remove " NO_ROPE_KEY "."},
    {0},
};
/* clang-format on */
