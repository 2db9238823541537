/* Kimi K2: DeepSeek-V3 under a model type for which transformers has no class. */
#include "families/deepseek.h"

static const pt_family_provider providers[] = {
    {.names = "KimiK2Provider",
     .implied = PT_DEEPSEEK_KEYS PT_DEEPSEEK_V3_KEYS
     "model.moe_router_topk_scaling_factor=2.827 model.moe_aux_loss_coeff=1e-3 "
     "model.rotary_base=5e4 model.rotary_scaling_factor=32 model.beta_fast=1",
     .expected = PT_EXPERT_SIZE_KEYS "model.q_lora_rank"},
    {0},
};

const pt_family pt_kimi_k2_family = {
    .model_type = "kimi_k2",
    .models = "Kimi K2",
    .summary = "DeepSeek-V3, as which it is exported",
    .providers = providers,
    .exported_type = "deepseek_v3",
    PT_DEEPSEEK_V3_MEMBERS,
};
