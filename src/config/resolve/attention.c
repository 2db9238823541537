/* Resolves the shape of attention, plain or latent, and its rotation. */
#include "config/resolve/formulas.h"
#include "config/yarn.h"

#define POSITIONS_KEY "model.position_embedding_type"
#define LATENT ON("has_latents")

const pt_yarn_keys *pt_yarn_keys_of(bool latent)
{
    static const pt_yarn_keys keys[] = {
        [false] = {.factor = "model.yarn_rotary_scaling_factor",
                   .original_context = "model.yarn_original_max_position_embeddings",
                   .beta_fast = "model.yarn_beta_fast",
                   .beta_slow = "model.yarn_beta_slow",
                   .mscale = "model.yarn_mscale",
                   .mscale_all_dim = "model.yarn_mscale_all_dim"},
        [true] = {.factor = "model.rotary_scaling_factor",
                  .original_context = "model.original_max_position_embeddings",
                  .beta_fast = "model.beta_fast",
                  .beta_slow = "model.beta_slow",
                  .mscale = "model.mscale",
                  .mscale_all_dim = "model.mscale_all_dim"},
    };
    return &keys[latent];
}

static bool has_yarn(pt_settings *s)
{
    return LATENT ? ON("model.rope_type") : GET(POSITIONS_KEY) == PT_YARN_POSITIONS;
}

static double magnitude(pt_settings *s, const char *mscale_key)
{
    double factor = GET("model.yarn.factor");
    return factor > 0 ? pt_yarn_magnitude(factor, GET(mscale_key)) : 1;
}

static void resolve_yarn(pt_settings *s)
{
#define WITH_YARN(key, formula) DERIVE(key, has_yarn(s) ? (formula) : 0)
    const pt_yarn_keys *keys = pt_yarn_keys_of(LATENT);
    s->read_doubt = false;
    if (has_yarn(s) && !s->read_doubt)
        pt_require(s, keys->factor);
    WITH_YARN("model.yarn.factor", GET(keys->factor));
    WITH_YARN("model.yarn.original_context", GET(keys->original_context));
    WITH_YARN("model.yarn.beta_fast", GET(keys->beta_fast));
    WITH_YARN("model.yarn.beta_slow", GET(keys->beta_slow));
    WITH_YARN("model.yarn.rounds_range", GET(YARN_ROUNDING_KEY));
    WITH_YARN("model.yarn.amplitude",
              GET_OR("imported.yarn_amplitude",
                     magnitude(s, keys->mscale) / magnitude(s, keys->mscale_all_dim)));
    DERIVE(POSITIONS_KEY, GET(POSITIONS_KEY) == PT_YARN_POSITIONS ? PT_ROPE : GET(POSITIONS_KEY));
}

static void resolve_latents(pt_settings *s)
{
#define WITH_LATENTS(key, formula) DERIVE(key, LATENT ? (formula) : 0)
    WITH_LATENTS("model.latent.q_lora_rank", GET("model.q_lora_rank"));
    WITH_LATENTS("model.latent.kv_lora_rank", GET("model.kv_lora_rank"));
    WITH_LATENTS("model.latent.qk_head_dim", GET("model.qk_head_dim"));
    WITH_LATENTS("model.latent.qk_pos_emb_head_dim", GET("model.qk_pos_emb_head_dim"));
    WITH_LATENTS("model.latent.v_head_dim", GET("model.v_head_dim"));
    WITH_LATENTS("model.latent.norm_epsilon",
                 GET_OR("imported.latent_epsilon", GET("model.layernorm_epsilon")));
    if (!LATENT)
        return;
    OVERWRITE("model.num_query_groups", GET("model.num_attention_heads"), "latent attention");
    DERIVE("model.kv_channels", GET("model.qk_head_dim") + GET("model.qk_pos_emb_head_dim"));
    /* Megatron's latent attention pairs neighbours although the key says false. */
    DERIVE("model.rotary_interleaved", !IS_SET("model.family") || ON("model.rotary_interleaved"));
}

/* As in Megatron, these two keys scale the scores under plain RoPE too. */
static double latent_score_factor(pt_settings *s)
{
    return pow(pt_yarn_magnitude(GET("model.rotary_scaling_factor"), GET("model.mscale_all_dim")),
               2);
}

void pt_settings_resolve_attention(pt_settings *s)
{
    resolve_yarn(s);
    resolve_latents(s);
    DEFAULT("model.num_query_groups", GET("model.num_attention_heads"));
    DEFAULT("model.kv_channels",
            LATENT ? 0 : GET("model.hidden_size") / GET("model.num_attention_heads"));
    DEFAULT("model.softmax_scale",
            (LATENT ? latent_score_factor(s) : 1) / sqrt(GET("model.kv_channels")));
    DERIVE("rotary_width", LATENT ? GET("model.qk_pos_emb_head_dim")
                                  : floor(GET("model.kv_channels") * GET("model.rotary_percent")));
    DEFAULT("model.qkv_bias", !LATENT && (ON("model.add_bias_linear") || ON("model.add_qkv_bias")));
    DEFAULT("model.attention_output_bias", GET("model.add_bias_linear"));
}
