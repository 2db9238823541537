/* Qwen2-MoE: Qwen2's attention, with experts in any layers and a shared one behind a gate. */
#include "families/decoder.h"
#include "families/experts.h"
#include "families/fields.h"

static const pt_family_row rows[] = {
    {.field = "qkv_bias", .key = "model.qkv_bias", .reading = PT_READ_AS_TRUTH},
    {.key = "model.moe_shared_expert_gate", .value = "true"},
    {0},
};

static const pt_family_module modules[] = {
    PT_GATED_SHARED_EXPERT_MODULES,
    {0},
};

static void read_layers(pt_conversion *c)
{
    pt_experts_read_qwen(c);
    /* Unlike in Qwen2, the window is in the even layers before this one. */
    double end = json_number_value(pt_field_of(c->root, "max_window_layers"));
    for (int i = 0; i < c->n_layers; i++)
        c->windowed[i] = i % 2 == 0 && i < end ? '1' : '0';
}

/* The class has a gate even where there is nothing to multiply. */
static void write_layers(pt_conversion *c)
{
    pt_experts_write_qwen(c);
    pt_experts_require_shared(c);
}

static bool suits(pt_conversion *c)
{
    return pt_experts_exist(c) && c->get(c, "model.moe_shared_expert_gate") != 0;
}

const pt_family pt_qwen2_moe_family = {
    .model_type = "qwen2_moe",
    .models = "Qwen1.5-MoE, Qwen2-MoE",
    .summary = "Qwen2 with experts in any layers, and a shared expert with "
               "`moe_shared_expert_gate`",
    .class_name = "Qwen2MoeForCausalLM",
    .defaults = "{'vocab_size': 151936, 'hidden_size': 2048, 'intermediate_size': 5632,"
                " 'num_hidden_layers': 24, 'num_attention_heads': 16, 'num_key_value_heads': 16,"
                " 'max_position_embeddings': 32768, 'sliding_window': 4096, 'qkv_bias': true,"
                " 'max_window_layers': 28, 'num_experts': 60, 'num_experts_per_tok': 4,"
                " 'moe_intermediate_size': 1408, 'shared_expert_intermediate_size': 5632,"
                " 'decoder_sparse_step': 1, 'router_aux_loss_coef': 1e-3}",
    .shared_defaults = pt_decoder_defaults,
    .rows = rows,
    .shared_rows = pt_decoder_rows,
    .expert_rows = pt_gated_shared_expert_rows,
    .shared_expert_rows = pt_softmax_router_rows,
    .has_rope = true,
    .window = {.layers = PT_LISTS_LAYERS, .switch_field = "use_sliding_window"},
    .names = &pt_decoder_names,
    .modules = modules,
    .read = read_layers,
    .write = write_layers,
    .hook_fields = PT_QWEN_EXPERT_FIELDS,
    .suits = suits,
};
