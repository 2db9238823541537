/* Qwen2 and Qwen2.5: Llama with biases on queries, keys and values, and a window in any layers. */
#include <string.h>

#include "families/decoder.h"

static const pt_family_row rows[] = {
    {.key = "model.qkv_bias", .value = "true"},
    {0},
};

static bool suits(pt_conversion *c)
{
    bool window_skips_layers = strchr(c->windowed, '1') && strchr(c->windowed, '0');
    return !pt_decoder_has_output_biases(c) &&
           (c->get(c, "model.qkv_bias") != 0 || window_skips_layers);
}

static const pt_family_provider providers[] = {
    {.names = "Qwen2ModelProvider* Qwen25ModelProvider*",
     .implied = PT_DECODER_KEYS "model.add_qkv_bias=true",
     .expected = PT_SIZE_KEYS},
    {0},
};

const pt_family pt_qwen2_family = {
    .model_type = "qwen2",
    .models = "Qwen2, Qwen2.5",
    .summary = "Llama with biases only on queries, keys and values, or with a window in some "
               "layers",
    .providers = providers,
    .class_name = "Qwen2ForCausalLM",
    .defaults = "{'vocab_size': 151936, 'intermediate_size': 22016, 'num_key_value_heads': 32,"
                " 'max_position_embeddings': 32768, 'sliding_window': 4096,"
                " 'max_window_layers': 28}",
    .shared_defaults = pt_decoder_defaults,
    .rows = rows,
    .shared_rows = pt_decoder_rows,
    .has_rope = true,
    .window = {.layers = PT_LISTS_LAYERS,
               .switch_field = "use_sliding_window",
               .first_layer_field = "max_window_layers"},
    .names = &pt_decoder_names,
    .suits = suits,
};
