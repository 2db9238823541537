/* Qwen3: Llama with a norm on each query and key head, and a window in any layers. */
#include "families/decoder.h"

static const pt_family_row rows[] = {
    {.key = "model.qk_layernorm", .value = "true"},
    PT_ATTENTION_BIAS_ROWS,
    {0},
};

static bool suits(pt_conversion *c)
{
    return c->get(c, "model.qk_layernorm") != 0;
}

static const pt_family_provider providers[] = {
    {.names = "Qwen3ModelProvider*",
     .implied = PT_DECODER_KEYS "model.qk_layernorm=true",
     .expected = PT_SIZE_KEYS "model.kv_channels"},
    {0},
};

const pt_family pt_qwen3_family = {
    .model_type = "qwen3",
    .models = "Qwen3",
    .summary = "Llama with `qk_layernorm`, and no MLP biases",
    .providers = providers,
    .class_name = "Qwen3ForCausalLM",
    .defaults = "{'vocab_size': 151936, 'intermediate_size': 22016, 'num_key_value_heads': 32,"
                " 'head_dim': 128, 'max_position_embeddings': 32768, 'sliding_window': 4096,"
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
