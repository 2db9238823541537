/* What DeepSeek's families share: latent attention, and V3's descriptor, which Kimi K2 has too. */
#pragma once

#include "families/decoder.h"
#include "families/experts.h"

/* These go among a family's own rows. transformers does not pass rms_norm_eps on to the latents'
 * norms. */
/* clang-format off */
#define PT_LATENT_ROWS                                                                             \
    {.key = "model.multi_latent_attention", .value = "true"},                                      \
    {.key = "model.qk_layernorm", .value = "true"},                                                \
    {.key = "model.num_query_groups"},                                                             \
    {.key = "model.kv_channels"},                                                                  \
    {.field = "q_lora_rank", .key = "model.q_lora_rank", .reading = PT_READ_NULL_AS_0},            \
    {.field = "kv_lora_rank", .key = "model.kv_lora_rank"},                                        \
    {.field = "qk_nope_head_dim", .key = "model.qk_head_dim"},                                     \
    {.field = "qk_rope_head_dim", .key = "model.qk_pos_emb_head_dim"},                             \
    {.field = "v_head_dim", .key = "model.v_head_dim"},                                            \
    {.key = "imported.latent_epsilon", .value = "1e-6"},                                           \
    {.field = "attention_bias"}
/* clang-format on */

extern const pt_family_module pt_latent_modules[];

/* Latent attention has a key for each head, which num_key_value_heads has to repeat. */
void pt_latent_read_heads(pt_conversion *c);
void pt_latent_write_heads(pt_conversion *c);

/* These are parts of a provider's `implied`. All have the first, and those with V3's router the
 * second too. */
#define PT_DEEPSEEK_KEYS                                                                           \
    PT_DECODER_KEYS "model.multi_latent_attention=true model.qk_layernorm=true "                   \
                    "model.share_embeddings_and_output_weights=false "                             \
                    "model.layernorm_epsilon=1e-6 model.init_method_std=0.006 "                    \
                    "model.moe_router_pre_softmax=true "                                           \
                    "model.moe_router_load_balancing_type=seq_aux_loss "
#define PT_DEEPSEEK_V3_KEYS                                                                        \
    "model.moe_router_topk=8 model.moe_router_score_function=sigmoid "                             \
    "model.moe_router_enable_expert_bias=true model.mscale_all_dim=1 "

extern const char pt_deepseek_v3_defaults[];
extern const pt_family_row pt_deepseek_v3_rows[], pt_deepseek_v3_expert_rows[];
void pt_deepseek_v3_read(pt_conversion *c);
void pt_deepseek_v3_write(pt_conversion *c);

#define PT_DEEPSEEK_V3_MEMBERS                                                                     \
    .class_name = "DeepseekV3ForCausalLM", .defaults = pt_deepseek_v3_defaults,                    \
    .shared_defaults = pt_decoder_defaults, .rows = pt_deepseek_v3_rows,                           \
    .shared_rows = pt_decoder_rows, .expert_rows = pt_deepseek_v3_expert_rows,                     \
    .shared_expert_rows = pt_sigmoid_router_rows, .has_rope = true, .names = &pt_decoder_names,    \
    .modules = pt_latent_modules, .stores_empty_shared_experts = true,                             \
    .read = pt_deepseek_v3_read, .write = pt_deepseek_v3_write,                                    \
    .hook_fields = PT_DEEPSEEK_EXPERT_FIELDS
