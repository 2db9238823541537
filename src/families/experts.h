/* What families with experts share: Mixtral's router, Qwen's choice of layers, and DeepSeek's
 * groups and shared experts. */
#pragma once

#include "families/family.h"

/* Describes a router that takes a softmax, and has no bias, groups or shared expert. */
extern const pt_family_row pt_softmax_router_rows[];

/* Describes DeepSeek-V3's experts, whose router takes sigmoids and has a balancing bias. */
extern const pt_family_row pt_sigmoid_router_rows[];

/* A family whose releases store layers of multi-token prediction has this among its own rows. */
#define PT_PREDICTORS_ROW                                                                          \
    {                                                                                              \
        .field = "num_mtp_layers", .alias = "num_nextn_predict_layers", .key = PT_PREDICTORS_KEY,  \
        .reading = PT_READ_AS_DEFAULT, .is_import_only = true                                      \
    }

/* This begins the `expected` of a provider of one size with DeepSeek's experts. */
#define PT_EXPERT_SIZE_KEYS                                                                        \
    "model.ffn_hidden_size model.num_moe_experts model.moe_ffn_hidden_size model.moe_layer_freq "  \
    "model.moe_shared_expert_intermediate_size "

bool pt_experts_exist(const pt_conversion *c);

/* norm_topk_prob chooses between a softmax over the chosen experts and one over all. */
void pt_experts_read_softmax(pt_conversion *c);
void pt_experts_write_softmax(pt_conversion *c);

/* The rows and the names of Qwen2-MoE's experts, with a shared one behind a gate. */
extern const pt_family_row pt_gated_shared_expert_rows[];
/* clang-format off */
#define PT_GATED_SHARED_EXPERT_MODULES                                                             \
    {.ours = "mlp.shared_experts.linear_fc1",                                                      \
     .theirs = {"mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj"}},                      \
    {.ours = "mlp.shared_experts.linear_fc2", .theirs = {"mlp.shared_expert.down_proj"}},          \
    {.ours = "mlp.shared_experts.gate", .theirs = {"mlp.shared_expert_gate"}}
/* clang-format on */

/* Rules out a family whose class has a shared expert even where the run has none. */
void pt_experts_require_shared(pt_conversion *c);

/* These hooks add Qwen's fields for the layers that have experts. */
#define PT_QWEN_EXPERT_FIELDS "norm_topk_prob mlp_only_layers decoder_sparse_step"
void pt_experts_read_qwen(pt_conversion *c);
void pt_experts_write_qwen(pt_conversion *c);

/* These cover DeepSeek's first dense layers, shared experts and groups. The family's class scores a
 * group by its `n_best` experts, whatever Megatron would. */
#define PT_DEEPSEEK_EXPERT_FIELDS "first_k_dense_replace n_shared_experts"
void pt_experts_read_deepseek(pt_conversion *c, int n_best);
void pt_experts_write_deepseek(pt_conversion *c, int n_best);

/* These are their parts for the groups alone. */
void pt_experts_read_groups(pt_conversion *c, int n_best);
void pt_experts_write_groups(pt_conversion *c, int n_best);

/* Export only. Whether a token may choose from only some of the groups. */
bool pt_experts_are_group_limited(pt_conversion *c);
