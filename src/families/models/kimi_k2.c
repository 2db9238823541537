/* Kimi K2: DeepSeek-V3 under a model type for which transformers has no class. */
#include "families/deepseek.h"

static const pt_family_provider providers[] = {
    {.names = "KimiK2Provider",
 .implied = PT_DEEPSEEK_KEYS,
 .expected = PT_DEEPSEEK_SIZE_KEYS},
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
