/* OLMo 2: a norm after each sublayer and none before, and OLMoE's norms on queries and keys. */
#include "families/decoder.h"

/* OLMo 3 has these too. */
const pt_family_row pt_olmo2_rows[] = {
    {.key = "model.pre_sublayer_norm", .value = "false"},
    {.key = "model.post_sublayer_norm", .value = "true"},
    {.key = "model.qk_layernorm", .value = "true"},
    {.key = "model.qk_layernorm_whole_projection", .value = "true"},
    PT_ATTENTION_BIAS_ROWS,
    {0},
};

static bool suits(pt_conversion *c)
{
    return c->get(c, "model.pre_sublayer_norm") == 0;
}

const pt_family pt_olmo2_family = {
    .model_type = "olmo2",
    .models = "OLMo 2",
    .summary = "Llama with a norm after each sublayer instead of before it, and "
               "`qk_layernorm_whole_projection`",
    .class_name = "Olmo2ForCausalLM",
    .defaults = "{'vocab_size': 50304, 'intermediate_size': 11008, 'rms_norm_eps': 1e-5,"
                " 'max_position_embeddings': 2048, 'pad_token_id': 1, 'eos_token_id': 50279}",
    .shared_defaults = pt_decoder_defaults,
    .rows = pt_olmo2_rows,
    .shared_rows = pt_decoder_rows,
    .has_rope = true,
    .names = &pt_decoder_names,
    .suits = suits,
};
