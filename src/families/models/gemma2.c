/* Gemma 2: norms on both sides of each sublayer, capped logits, and a window in even layers. */
#include "families/gemma.h"

static const pt_family_row rows[] = {
    PT_GEMMA_ROWS,
    {.field = "attn_logit_softcapping",
     .key = "model.attn_logit_softcapping",
     .reading = PT_READ_NULL_AS_NONE},
    {0},
};

#define PROVIDER_KEYS                                                                              \
    PT_GEMMA_KEYS "model.kv_channels=256 model.window_size=4095,0 "                                \
                  "model.window_attn_skip_freq=2 model.query_pre_attn_scalar=224 "                 \
                  "model.attn_logit_softcapping=50 model.final_logit_softcapping=30"

static const pt_family_provider providers[] = {
    {.names = "Gemma2ModelProvider", .implied = PROVIDER_KEYS, .layer_spec = "gemma2_layer_spec"},
    {.names = "Gemma2ModelProvider*B",
     .implied = PROVIDER_KEYS,
     .expected = "model.ffn_hidden_size model.num_query_groups model.kv_channels "
                 "model.query_pre_attn_scalar"},
    {0},
};

const pt_family pt_gemma2_family = {
    .model_type = "gemma2",
    .models = "Gemma 2",
    .summary = "Llama with norms on both sides of each sublayer, `scale_embeddings`, logit caps "
               "and a window in some layers",
    .providers = providers,
    .class_name = "Gemma2ForCausalLM",
    .defaults = "{'vocab_size': 256000, 'max_position_embeddings': 8192, 'rope_theta': 10000,"
                " 'final_logit_softcapping': 30, 'attn_logit_softcapping': 50}",
    .shared_defaults = pt_gemma_defaults,
    .rows = rows,
    .shared_rows = pt_decoder_rows,
    .has_rope = true,
    .window = {.layers = PT_LISTS_LAYERS, .period = 2},
    .names = &pt_decoder_names,
    .modules = pt_gemma_modules,
    .read = pt_gemma_read,
    .write = pt_gemma_write,
    .hook_fields = PT_GEMMA_SCALE_FIELD,
    .suits = pt_gemma_has_both_norms,
};
