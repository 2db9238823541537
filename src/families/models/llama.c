/* Llama: RMSNorm, a gated MLP and RoPE, with optional biases. */
#include "families/decoder.h"

static const pt_family_row rows[] = {
    PT_ATTENTION_BIAS_ROWS,
    PT_MLP_BIAS_ROW,
    {0},
};

static const pt_family_provider providers[] = {
    {.names = "Llama31ModelProvider*",
     .implied = PT_DECODER_KEYS "model.rope_scaling=true model.rope_scaling_factor=8",
     .expected = PT_SIZE_KEYS},
    {.names = "Llama32ModelProvider*",
     .implied = PT_DECODER_KEYS "model.rope_scaling=true model.rope_scaling_factor=32",
     .expected = PT_SIZE_KEYS},
    {.names = "LlamaModelProvider Llama[23]ModelProvider* CodeLlamaModelProvider*",
     .implied = PT_DECODER_KEYS,
     .expected = PT_SIZE_KEYS},
    {0},
};

const pt_family pt_llama_family = {
    .model_type = "llama",
    .models = "Llama 1 to 3, SmolLM2",
    .summary = "RMSNorm, a gated MLP, optional biases, and RoPE with no scaling or with linear, "
               "Llama-3, YaRN or LongRoPE scaling",
    .providers = providers,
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
