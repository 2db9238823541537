/* DeepSeek-V3: latent attention, then dense layers followed by experts with sigmoid scores. */
#include "families/deepseek.h"

enum { GROUP_BEST = 2 };

/* transformers has no balancing loss for it, so aux_loss_alpha is the paper's. */
const char pt_deepseek_v3_defaults[] =
    "{'vocab_size': 129280, 'hidden_size': 7168, 'intermediate_size': 18432,"
    " 'num_hidden_layers': 61, 'num_attention_heads': 128, 'eos_token_id': 1,"
    " 'max_position_embeddings': 4096, 'q_lora_rank': 1536, 'kv_lora_rank': 512,"
    " 'qk_nope_head_dim': 128, 'qk_rope_head_dim': 64, 'v_head_dim': 128,"
    " 'rope_interleave': true, 'first_k_dense_replace': 3, 'n_routed_experts': 256,"
    " 'n_shared_experts': 1, 'moe_intermediate_size': 2048, 'n_group': 8,"
    " 'topk_group': 4, 'num_experts_per_tok': 8, 'routed_scaling_factor': 2.5,"
    " 'norm_topk_prob': true, 'aux_loss_alpha': 1e-4}";

const pt_family_row pt_deepseek_v3_rows[] = {
    PT_LATENT_ROWS,
    {.field = "rope_interleave", .key = "model.rotary_interleaved", .reading = PT_READ_AS_TRUTH},
    PT_PREDICTORS_ROW,
    {0},
};

/* DeepSeek's own code reads these fields, and transformers assumes them. */
const pt_family_row pt_deepseek_v3_expert_rows[] = {
    {.field = "scoring_func", .value = "sigmoid"},
    {.field = "topk_method", .value = "noaux_tc"},
    {0},
};

void pt_deepseek_v3_read(pt_conversion *c)
{
    pt_latent_read_heads(c);
    pt_experts_read_deepseek(c, GROUP_BEST);
}

void pt_deepseek_v3_write(pt_conversion *c)
{
    pt_latent_write_heads(c);
    pt_experts_write_deepseek(c, GROUP_BEST);
}

static bool suits(pt_conversion *c)
{
    return c->get(c, "model.latent.kv_lora_rank") > 0;
}

static const pt_family_provider providers[] = {
    {.names = "DeepSeekModelProvider DeepSeekProvider",
     .implied = PT_DEEPSEEK_KEYS "model.mscale_all_dim=1",
     .expected = "model.q_lora_rank"},
    {.names = "DeepSeekV3*Provider",
     .implied = PT_DEEPSEEK_KEYS PT_DEEPSEEK_V3_KEYS "model.moe_router_topk_scaling_factor=2.5",
     .expected = PT_EXPERT_SIZE_KEYS "model.q_lora_rank model.moe_router_num_groups "
                                     "model.moe_router_group_topk"},
    {.names = "MoonlightModelProvider* MoonlightProvider",
     .implied = PT_DEEPSEEK_KEYS PT_DEEPSEEK_V3_KEYS
     "model.moe_router_topk=6 model.moe_router_topk_scaling_factor=2.446 "
     "model.moe_aux_loss_coeff=1e-3 model.rotary_base=5e4 model.rotary_scaling_factor=1 "
     "model.layernorm_epsilon=1e-5 model.init_method_std=0.02",
     .expected = PT_EXPERT_SIZE_KEYS "model.q_lora_rank"},
    {0},
};

const pt_family pt_deepseek_v3_family = {
    .model_type = "deepseek_v3",
    .models = "DeepSeek-V3 and R1, Moonlight",
    .summary = "Multi-latent attention with `qk_layernorm` and no biases; dense layers, then "
               "experts with sigmoid scores",
    .providers = providers,
    PT_DEEPSEEK_V3_MEMBERS,
    .suits = suits,
};
