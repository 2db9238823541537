/* What Gemma 2 and Gemma 3 share. */
#pragma once

#include "families/decoder.h"

/* These go among a family's own rows. */
/* clang-format off */
#define PT_GEMMA_ROWS                                                                              \
    {.field = "hidden_activation", .key = "model.activation_func"},                                \
    {.key = "model.layernorm_zero_centered_gamma", .value = "true"},                               \
    {.key = "model.post_sublayer_norm", .value = "true"},                                          \
    {.key = "model.scale_embeddings", .value = "true"},                                            \
    {.field = "final_logit_softcapping", .key = "model.final_logit_softcapping",                   \
     .reading = PT_READ_NULL_AS_NONE},                                                             \
    PT_ATTENTION_BIAS_ROWS
/* clang-format on */

/* This begins a provider's `implied`. */
#define PT_GEMMA_KEYS                                                                              \
    PT_DECODER_KEYS "model.activation_func=fast_gelu model.layernorm_epsilon=1e-6 "                \
                    "model.layernorm_zero_centered_gamma=true model.post_sublayer_norm=true "      \
                    "model.scale_embeddings=true "

extern const char pt_gemma_defaults[];
extern const pt_family_module pt_gemma_modules[];

#define PT_GEMMA_SCALE_FIELD "query_pre_attn_scalar"
void pt_gemma_read(pt_conversion *c);
void pt_gemma_write(pt_conversion *c);

/* Export only. Whether the run has norms on both sides of its sublayers. */
bool pt_gemma_has_both_norms(pt_conversion *c);
