/* Qwen3-MoE: Qwen3 with experts in any layers, and a softmax over all or over the chosen ones. */
#include <string.h>

#include "families/decoder.h"
#include "families/fields.h"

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

static void read_experts(pt_conversion *c)
{
    c->set(c, "model.moe_router_pre_softmax", "norm_topk_prob",
           !pt_field_is_on(c, "norm_topk_prob"));

    pt_field_mark_period(c, "decoder_sparse_step", c->experts);
    const json_t *dense = pt_field_of(c->root, "mlp_only_layers");
    if (dense && !json_is_array(dense))
        pt_field_refuse(c, "mlp_only_layers", dense);
    for (size_t i = 0; i < json_array_size(dense); i++) {
        double layer = pt_field_whole(c, "one of mlp_only_layers", json_array_get(dense, i), 0);
        if (layer < c->n_layers)
            c->experts[(int)layer] = '0';
    }
}

static void write_experts(pt_conversion *c)
{
    if (!strchr(c->experts, '1'))
        return;
    pt_field_set(c, "norm_topk_prob", json_boolean(c->get(c, "model.moe.routing.normalised") != 0));

    json_t *dense = json_array();
    for (int i = 0; i < c->n_layers; i++)
        if (c->experts[i] == '0')
            json_array_append_new(dense, json_integer(i));
    pt_field_set(c, "mlp_only_layers", dense);
    pt_field_set_whole(c, "decoder_sparse_step", 1);
}

static bool suits(pt_conversion *c)
{
    return strchr(c->experts, '1') && c->get(c, "model.qk_layernorm") != 0;
}

const pt_family pt_qwen3_moe_family = {
    .model_type = "qwen3_moe",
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
    .read = read_experts,
    .write = write_experts,
    .hook_fields = "norm_topk_prob mlp_only_layers decoder_sparse_step",
    .suits = suits,
};
