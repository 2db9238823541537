/* OLMo 3: OLMo 2 with a window in three layers of four, whose RoPE is never scaled. */
#include "families/decoder.h"

static bool suits(pt_conversion *c)
{
    return c->get(c, "model.pre_sublayer_norm") == 0 && c->get(c, "model.window") > 0;
}

const pt_family pt_olmo3_family = {
    .model_type = "olmo3",
    .models = "OLMo 3",
    .summary = "OLMo 2 with a window in some layers, whose RoPE is not scaled",
    .class_name = "Olmo3ForCausalLM",
    .defaults = "{'vocab_size': 50304, 'intermediate_size': 11008, 'rms_norm_eps': 1e-5,"
                " 'max_position_embeddings': 2048, 'pad_token_id': 1, 'eos_token_id': 50279,"
                " 'rope_theta': 500000, 'sliding_window': 4096}",
    .shared_defaults = pt_decoder_defaults,
    .rows = pt_olmo2_rows,
    .shared_rows = pt_decoder_rows,
    .has_rope = true,
    .rope = {.window_base_field = "rope_theta"},
    .window = {.layers = PT_LISTS_LAYERS, .period = 4},
    .names = &pt_decoder_names,
    .suits = suits,
};
