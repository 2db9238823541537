/* Rules on the options of a block: its norms, its gates, and the rotation of its heads. */
#include "config/bridge/gemma.h"
#include "config/longrope.h"
#include "config/rules/terms.h"
#include "config/windows.h"

#define WHOLE_NORM_KEY "model.qk_layernorm_whole_projection"
#define PLAIN_KEYS                                                                                 \
    WHOLE_NORM_KEY " model.clip_qkv model.attention_output_gate " WINDOW_BASE_KEY                  \
                   " " SHORT_FACTORS_KEY
#define CLAMP_KEY "model.activation_func_clamp_value"
#define GLU_KEYS CLAMP_KEY " model.glu_linear_offset"
#define FACTORS_KEYS SHORT_FACTORS_KEY " " LONG_FACTORS_KEY
#define LONGROPE IS_SET(SHORT_FACTORS_KEY)
#define ROPE (GET("model.position_embedding_type") == PT_ROPE && !LATENT)

static bool miscounts_pairs(pt_settings *s, const char *key)
{
    double n_pairs = floor(GET("model.kv_channels") * GET("model.rotary_percent") / 2);
    return (double)pt_longrope_read(pt_settings_read(s, key)->text, NULL, 0) != n_pairs;
}

static bool interleaving_misshapen(pt_settings *s)
{
    const pt_value *pattern = pt_settings_read(s, INTERLEAVING_KEY);
    return pattern->set && (pattern->number != 2 || !pt_divides(1, pattern->numbers[0]) ||
                            pattern->numbers[1] != 1);
}

/* clang-format off */
WHEN(plain_keys_foreign, LATENT && CHANGED(PLAIN_KEYS))
WHEN(whole_norm_unused, !LATENT && CHANGED(WHOLE_NORM_KEY) && !ON("model.qk_layernorm"))
WHEN(whole_norm_centred, !LATENT && ON(WHOLE_NORM_KEY) && ON("model.qk_layernorm") &&
     GET("model.normalization") == PT_LAYER_NORM)
WHEN(clamp_is_zero, WRITTEN(CLAMP_KEY) && !ON(CLAMP_KEY))
WHEN(glu_keys_ungated, CHANGED(GLU_KEYS) && !ON("model.gated_linear_unit"))
WHEN(factors_miscount, ROPE && LONGROPE &&
     (miscounts_pairs(s, SHORT_FACTORS_KEY) || miscounts_pairs(s, LONG_FACTORS_KEY)))
WHEN(scaled_twice, ROPE && LONGROPE && (ON("model.yarn.factor") || ON("model.rope_scaling") ||
     GET("model.seq_len_interpolation_factor") != 1))
WHEN(longrope_keys_unused, !LONGROPE && CHANGED(LONGROPE_CONTEXT_KEY " " LONGROPE_AMPLITUDE_KEY))
WHEN(window_base_unused, ROPE && CHANGED(WINDOW_BASE_KEY) && !ON("model.window") &&
     !IS_SET("model.family"))
WHEN(skips_given_twice, WRITTEN(INTERLEAVING_KEY) && WRITTEN(WINDOW_SKIP_KEY))

const pt_rule pt_block_rules[] = {
    {.id = "mla", .kind = PT_REFUSE, .broken = plain_keys_foreign,
     .keys = PLAIN_KEYS,
     .message = "only plain attention has these settings, and this model's is latent: {*}",
     .fix = "Remove them."},
    {.id = "qk-norm-unused", .kind = PT_WARN, .broken = whole_norm_unused,
     .keys = WHOLE_NORM_KEY " model.qk_layernorm",
     .message = WHOLE_NORM_KEY " has no effect without QK norm",
     .fix = "Set model.qk_layernorm=true, or remove " WHOLE_NORM_KEY "."},
    {.id = "qk-norm", .kind = PT_REFUSE, .broken = whole_norm_centred,
     .keys = WHOLE_NORM_KEY " model.normalization",
     .message = "a QK norm over the whole projection is an RMSNorm, but this model has LayerNorm",
     .fix = "Set model.normalization=RMSNorm, or remove " WHOLE_NORM_KEY "."},
    {.id = "glu", .kind = PT_REFUSE, .broken = glu_keys_ungated,
     .keys = GLU_KEYS " model.gated_linear_unit",
     .message = "only a gated linear unit has a clamp or an offset: {*}",
     .fix = "Set model.gated_linear_unit=true, or remove them."},
    {.id = "glu", .kind = PT_REFUSE, .broken = clamp_is_zero,
     .keys = CLAMP_KEY,
     .message = "a clamp of 0 would leave nothing of the gated linear unit",
     .fix = "Set " CLAMP_KEY " above 0, or to null for no clamp."},
    {.id = "longrope", .kind = PT_REFUSE, .broken = factors_miscount, .checks_records = true,
     .keys = FACTORS_KEYS " model.kv_channels model.rotary_percent",
     .message = "LongRoPE's lists do not each have a factor for every pair in "
                "{model.rotary_percent} of a head of {model.kv_channels}",
     .fix = "Give both lists half as many numbers as RoPE rotates channels."},
    {.id = "longrope", .kind = PT_REFUSE, .broken = scaled_twice,
     .keys = SHORT_FACTORS_KEY " model.rope_scaling model.seq_len_interpolation_factor "
             "model.position_embedding_type",
     .message = "LongRoPE cannot be combined with another scaling of RoPE: {*}",
     .fix = "Remove one of the two."},
    {.id = "rope-unused", .kind = PT_WARN, .broken = longrope_keys_unused,
     .keys = LONGROPE_CONTEXT_KEY " " LONGROPE_AMPLITUDE_KEY,
     .message = "these keys have no effect without LongRoPE's factors: {*}",
     .fix = "Set " SHORT_FACTORS_KEY " and " LONG_FACTORS_KEY ", or remove them."},
    {.id = "rope-unused", .kind = PT_WARN, .broken = window_base_unused,
     .keys = WINDOW_BASE_KEY " " WINDOW_KEY,
     .message = "a rotary base of {" WINDOW_BASE_KEY "} for layers with the window has no effect, "
                "because none has it",
     .fix = "Set " WINDOW_KEY ", or remove that base."},
    {.id = "window-layers", .kind = PT_REFUSE, .broken = interleaving_misshapen,
     .keys = INTERLEAVING_KEY,
     .message = "{" INTERLEAVING_KEY "} is not some layers with the window and then one without",
     .fix = "Write " INTERLEAVING_KEY "=[N, 1], or list the layers in " WINDOW_SKIP_KEY "."},
    {.id = "window-layers", .kind = PT_REFUSE, .broken = skips_given_twice,
     .keys = INTERLEAVING_KEY " " WINDOW_SKIP_KEY,
     .message = "the layers with the window are given twice: {*}",
     .fix = "Remove one of the two."},
    {0},
};
/* clang-format on */
