/* GLM-4.5: grouped-query attention that rotates a part of each head, and DeepSeek-V3's experts. */
#include "families/decoder.h"
#include "families/experts.h"

enum { GROUP_BEST = 2 };

static const pt_family_row rows[] = {
    {.field = "attention_bias", .key = "model.qkv_bias", .reading = PT_READ_AS_TRUTH},
    {.field = "use_qk_norm", .key = "model.qk_layernorm", .reading = PT_READ_AS_TRUTH},
    PT_PREDICTORS_ROW,
    {0},
};

/* transformers balances nothing, so these are Megatron-Bridge's. */
static const pt_family_row expert_rows[] = {
    {.key = "model.moe_aux_loss_coeff", .value = "1e-3", .reading = PT_READ_AS_DEFAULT},
    {.key = "model.moe_router_bias_update_rate", .value = "0", .reading = PT_READ_AS_DEFAULT},
    {0},
};

static void read_experts(pt_conversion *c)
{
    pt_experts_read_deepseek(c, GROUP_BEST);
}

static void write_experts(pt_conversion *c)
{
    pt_experts_write_deepseek(c, GROUP_BEST);
}

static bool suits(pt_conversion *c)
{
    return pt_experts_exist(c) && c->get(c, "model.latent.kv_lora_rank") == 0 &&
           c->is(c, "model.moe_router_score_function", "sigmoid");
}

#define PROVIDER_KEYS                                                                              \
    PT_DECODER_KEYS "model.share_embeddings_and_output_weights=false model.add_qkv_bias=true "     \
                    "model.kv_channels=128 model.rotary_base=1e6 model.rotary_percent=0.5 "        \
                    "model.moe_router_topk=8 model.moe_router_score_function=sigmoid "             \
                    "model.moe_router_enable_expert_bias=true "                                    \
                    "model.moe_router_bias_update_rate=0 model.moe_aux_loss_coeff=1e-3 "           \
                    "model.moe_router_load_balancing_type=seq_aux_loss "                           \
                    "model.mtp_loss_scaling_factor=0.3"

/* The classes have a prediction layer, but an imported one trains only if the key is written. */
static const pt_family_provider providers[] = {
    {.names = "GLMMoEModelProvider",
     .implied = PROVIDER_KEYS,
     .expected = "model.num_query_groups model.mtp_num_layers"},
    {.names = "GLM45*Provider*",
     .implied = PROVIDER_KEYS,
     .expected = PT_EXPERT_SIZE_KEYS "model.num_query_groups model.mtp_num_layers "
                                     "model.qk_layernorm model.moe_router_topk_scaling_factor"},
    {0},
};

const pt_family pt_glm4_moe_family = {
    .model_type = "glm4_moe",
    .models = "GLM-4.5, GLM-4.6",
    .summary = "Grouped-query attention with `rotary_percent`, and DeepSeek-V3's experts",
    .providers = providers,
    .class_name = "Glm4MoeForCausalLM",
    .defaults = "{'vocab_size': 151552, 'intermediate_size': 10944, 'num_hidden_layers': 46,"
                " 'num_attention_heads': 96, 'num_key_value_heads': 8, 'rms_norm_eps': 1e-5,"
                " 'max_position_embeddings': 131072, 'partial_rotary_factor': 0.5,"
                " 'moe_intermediate_size': 1408, 'num_experts_per_tok': 8, 'n_shared_experts': 1,"
                " 'n_routed_experts': 128, 'routed_scaling_factor': 1, 'n_group': 1,"
                " 'topk_group': 1, 'first_k_dense_replace': 1, 'norm_topk_prob': true,"
                " 'num_mtp_layers': 1}",
    .shared_defaults = pt_decoder_defaults,
    .rows = rows,
    .shared_rows = pt_decoder_rows,
    .expert_rows = expert_rows,
    .shared_expert_rows = pt_sigmoid_router_rows,
    .has_rope = true,
    .rope = {.may_be_partial = true},
    .names = &pt_decoder_names,
    .stores_empty_shared_experts = true,
    .read = read_experts,
    .write = write_experts,
    .hook_fields = PT_DEEPSEEK_EXPERT_FIELDS,
    .suits = suits,
};
