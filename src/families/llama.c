/* Llama: RMSNorm, a gated MLP and RoPE, with optional biases. */
#include "families/decoder.h"

static const pt_family_row rows[] = {
    PT_ATTENTION_BIAS_ROWS,
    PT_MLP_BIAS_ROW,
    {0},
};

const pt_family pt_llama_family = {
    .model_type = "llama",
    .class_name = "LlamaForCausalLM",
    .defaults = "{'vocab_size': 32000, 'intermediate_size': 11008,"
                " 'max_position_embeddings': 2048, 'eos_token_id': 2}",
    .shared_defaults = pt_decoder_defaults,
    .rows = rows,
    .shared_rows = pt_decoder_rows,
    .has_rope = true,
    .names = &pt_decoder_names,
    .write = pt_decoder_require_dividing_heads,
};
