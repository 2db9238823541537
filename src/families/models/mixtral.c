/* Mixtral: Mistral with experts in every layer, and a softmax over the chosen ones. */
#include "families/decoder.h"
#include "families/experts.h"

static const pt_family_row expert_rows[] = {
    {.field = "num_local_experts", .alias = "num_experts", .key = "model.num_moe_experts"},
    {.field = "intermediate_size",
     .key = "model.moe_ffn_hidden_size",
     .resolved_key = "model.moe.ffn_hidden_size"},
    {.key = "model.moe_router_pre_softmax", .value = "false"},
    {.field = "router_jitter_noise"},
    {0},
};

static const pt_family_module modules[] = {
    {.ours = "mlp.experts.linear_fc1", .theirs = {"w1", "w3"}},
    {.ours = "mlp.experts.linear_fc2", .theirs = {"w2"}},
    {0},
};

static bool suits(pt_conversion *c)
{
    return pt_experts_exist(c);
}

const pt_family pt_mixtral_family = {
    .model_type = "mixtral",
    .models = "Mixtral",
    .summary = "Llama without biases, with experts in every layer and a softmax over the chosen "
               "ones",
    .class_name = "MixtralForCausalLM",
    .defaults = "{'vocab_size': 32000, 'intermediate_size': 14336, 'num_key_value_heads': 8,"
                " 'eos_token_id': 2, 'max_position_embeddings': 131072, 'rms_norm_eps': 1e-5,"
                " 'rope_theta': 1e6, 'num_local_experts': 8, 'num_experts_per_tok': 2,"
                " 'router_aux_loss_coef': 1e-3}",
    .shared_defaults = pt_decoder_defaults,
    .shared_rows = pt_decoder_rows,
    .expert_rows = expert_rows,
    .shared_expert_rows = pt_softmax_router_rows,
    .has_rope = true,
    .window = {.layers = PT_ALL_LAYERS_SLIDE},
    .names = &pt_decoder_names,
    .modules = modules,
    .stored_mlp = "block_sparse_moe",
    .suits = suits,
};
