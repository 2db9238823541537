/* What Qwen3-Next and Qwen3.5 share: gated delta nets in most layers, gated attention in the rest,
 * and one layer of multi-token prediction. */
#pragma once

#include "families/decoder.h"
#include "families/experts.h"

extern const char pt_qwen_hybrid_defaults[];
extern const pt_family_row pt_qwen_hybrid_rows[];
extern const pt_family_names pt_qwen_hybrid_names;
extern const pt_family_module pt_qwen3_5_modules[];
extern const char *const pt_qwen3_5_vision_parts[];

/* These go among a family's own modules, with its delta nets' input projections. */
/* clang-format off */
#define PT_QWEN_HYBRID_MODULES                                                                     \
    {.ours = "self_attention.linear_qkv",                                                          \
     .theirs = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},                       \
     .spans = {{.n_segments = 2, .by_head = true}, {.n_segments = 1}, {.n_segments = 1}}},         \
    {.ours = "self_attention.conv1d", .theirs = {"linear_attn.conv1d"}, .weight = PT_DEPTHWISE},   \
    {.ours = "self_attention.dt_bias", .theirs = {"linear_attn.dt_bias"}, .weight = PT_VECTOR},    \
    {.ours = "self_attention.A_log", .theirs = {"linear_attn.A_log"}, .weight = PT_VECTOR},        \
    {.ours = "self_attention.out_norm", .theirs = {"linear_attn.norm"}, .weight = PT_VECTOR},      \
    {.ours = "self_attention.out_proj", .theirs = {"linear_attn.out_proj"}},                       \
    {.ours = "enorm", .theirs = {"pre_fc_norm_embedding"}, .weight = PT_VECTOR},                   \
    {.ours = "hnorm", .theirs = {"pre_fc_norm_hidden"}, .weight = PT_VECTOR},                      \
    {.ours = "eh_proj", .theirs = {"fc"}},                                                         \
    {.ours = "final_layernorm", .theirs = {"norm"}, .weight = PT_VECTOR},                          \
    PT_GATED_SHARED_EXPERT_MODULES
/* clang-format on */

/* These are the `implied` and `expected` of a provider. */
#define PT_QWEN_HYBRID_KEYS                                                                        \
    PT_DECODER_KEYS                                                                                \
    "model.qk_layernorm=true model.layernorm_zero_centered_gamma=true "                            \
    "model.attention_output_gate=true model.rotary_percent=0.25 model.kv_channels=256 "            \
    "model.experimental_attention_variant=gated_delta_net model.linear_attention_freq=4 "
#define PT_QWEN_HYBRID_SIZE_KEYS PT_SIZE_KEYS "model.linear_num_value_heads "
#define PT_QWEN_HYBRID_EXPERT_KEYS                                                                 \
    "model.num_moe_experts model.moe_router_topk model.moe_ffn_hidden_size "                       \
    "model.moe_shared_expert_intermediate_size"

/* These hooks cover the layers that have delta nets. */
#define PT_QWEN_HYBRID_FIELDS "full_attention_interval mtp_num_hidden_layers"
void pt_qwen_hybrid_read(pt_conversion *c);
void pt_qwen_hybrid_write(pt_conversion *c);

/* Export only. Whether the run has delta nets or gated attention. */
bool pt_qwen_hybrid_suits(pt_conversion *c);

#define PT_QWEN_HYBRID_MEMBERS                                                                     \
    .shared_defaults = pt_qwen_hybrid_defaults, .rows = pt_qwen_hybrid_rows,                       \
    .shared_rows = pt_decoder_rows, .has_rope = true, .rope = {.may_be_partial = true},            \
    .names = &pt_qwen_hybrid_names
