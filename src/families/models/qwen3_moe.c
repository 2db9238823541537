/* Qwen3-MoE: Qwen3 with experts in any layers, and a softmax over all or over the chosen ones. */
#include "families/decoder.h"
#include "families/experts.h"

static const pt_family_row rows[] = {
    {.key = "model.qk_layernorm", .value = "true"},
    PT_ATTENTION_BIAS_ROWS,
    {0},
};

static const pt_family_row expert_rows[] = {
    {.field = "num_experts", .alias = "num_local_experts", .key = "model.num_moe_experts"},
    {.field = "moe_intermediate_size",
     .key = "model.moe_ffn_hidden_size",
     .resolved_key = "model.moe.ffn_hidden_size"},
    {0},
};

static bool suits(pt_conversion *c)
{
    return pt_experts_exist(c) && c->get(c, "model.qk_layernorm") != 0;
}

static const pt_family_provider providers[] = {
    {.names = "Qwen3MoEModelProvider*",
     .implied = PT_DECODER_KEYS "model.qk_layernorm=true",
     .expected = PT_SIZE_KEYS "model.kv_channels model.num_moe_experts model.moe_router_topk"},
    {0},
};

const pt_family pt_qwen3_moe_family = {
    .model_type = "qwen3_moe",
    .models = "Qwen3-MoE",
    .summary = "Qwen3 with experts in any layers",
    .providers = providers,
    .class_name = "Qwen3MoeForCausalLM",
    .defaults = "{'vocab_size': 151936, 'hidden_size': 2048, 'intermediate_size': 6144,"
                " 'num_hidden_layers': 24, 'num_key_value_heads': 4, 'sliding_window': 4096,"
                " 'max_position_embeddings': 32768, 'num_experts': 128, 'num_experts_per_tok': 8,"
                " 'moe_intermediate_size': 768, 'decoder_sparse_step': 1,"
                " 'router_aux_loss_coef': 1e-3}",
    .shared_defaults = pt_decoder_defaults,
    .rows = rows,
    .shared_rows = pt_decoder_rows,
    .expert_rows = expert_rows,
    .shared_expert_rows = pt_softmax_router_rows,
    .has_rope = true,
    .window = {.layers = PT_ALL_LAYERS_SLIDE, .switch_field = "use_sliding_window"},
    .names = &pt_decoder_names,
    .read = pt_experts_read_qwen,
    .write = pt_experts_write_qwen,
    .hook_fields = PT_QWEN_EXPERT_FIELDS,
    .suits = suits,
};
