/* Mistral: Llama without biases, with a sliding window and any number of heads. */
#include "families/decoder.h"

static bool suits(pt_conversion *c)
{
    return !pt_decoder_has_output_biases(c) &&
           (c->get(c, "model.window") > 0 || !pt_decoder_heads_divide_width(c));
}

static const pt_family_provider providers[] = {
    {.names = "MistralModelProvider", .implied = PT_DECODER_KEYS, .expected = PT_SIZE_KEYS},
    {0},
};

const pt_family pt_mistral_family = {
    .model_type = "mistral",
    .models = "Mistral",
    .summary = "Llama without biases, with a window or with heads that do not divide "
               "`hidden_size`",
    .providers = providers,
    .class_name = "MistralForCausalLM",
    .defaults = "{'vocab_size': 32000, 'intermediate_size': 14336, 'num_key_value_heads': 8,"
                " 'sliding_window': 4096, 'max_position_embeddings': 131072, 'eos_token_id': 2}",
    .shared_defaults = pt_decoder_defaults,
    .shared_rows = pt_decoder_rows,
    .has_rope = true,
    /* The class ignores layer_types, but AutoModel then loads another class, which obeys it. */
    .window = {.layers = PT_MAY_LIST_LAYERS},
    .names = &pt_decoder_names,
    .suits = suits,
};
