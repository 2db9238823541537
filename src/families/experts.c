#include "families/experts.h"

#include <math.h>
#include <string.h>

#include "families/fields.h"

const pt_family_row pt_softmax_router_rows[] = {
    {.field = "num_experts_per_tok", .key = "model.moe_router_topk"},
    {.key = "model.moe_router_score_function", .value = "softmax"},
    {.key = "model.moe_router_enable_expert_bias", .value = "false"},
    {.key = "model.moe_router_topk_scaling_factor", .value = "1"},
    {.key = "model.moe_router_group_topk", .value = "0"},
    {.key = "model.moe_shared_expert_intermediate_size", .value = "0"},
    {.field = "router_aux_loss_coef",
     .key = "model.moe_aux_loss_coeff",
     .reading = PT_READ_AS_DEFAULT,
     .is_import_only = true},
    {0},
};

const pt_family_row pt_sigmoid_router_rows[] = {
    /* DeepSeek's own code reads this field, and transformers assumes it. */
    {.field = "moe_layer_freq", .value = "1", .is_import_only = true},

    {.field = "num_experts_per_tok", .key = "model.moe_router_topk"},
    {.field = "n_routed_experts", .alias = "num_local_experts", .key = "model.num_moe_experts"},
    {.field = "moe_intermediate_size",
     .key = "model.moe_ffn_hidden_size",
     .resolved_key = "model.moe.ffn_hidden_size"},
    {.key = "model.moe_router_score_function", .value = "sigmoid"},
    {.key = "model.moe_router_enable_expert_bias", .value = "true"},
    {.field = "norm_topk_prob",
     .key = "imported.normalised",
     .resolved_key = "model.moe.routing.normalised",
     .reading = PT_READ_AS_TRUTH},
    {.field = "routed_scaling_factor",
     .key = "model.moe_router_topk_scaling_factor",
     .resolved_key = "model.moe.routing.scale"},
    {.field = "n_group", .key = "model.moe_router_num_groups", .reading = PT_READ_NULL_AS_0},
    {.field = "topk_group", .key = "model.moe_router_group_topk", .reading = PT_READ_NULL_AS_NONE},
    {.field = "aux_loss_alpha",
     .key = "model.moe_aux_loss_coeff",
     .reading = PT_READ_AS_DEFAULT,
     .is_import_only = true},
    {.key = "model.moe_router_load_balancing_type",
     .value = "seq_aux_loss",
     .reading = PT_READ_AS_DEFAULT},
    {0},
};

#define SHARED_KEY "model.moe_shared_expert_intermediate_size"

const pt_family_row pt_gated_shared_expert_rows[] = {
    {.field = "num_experts", .key = "model.num_moe_experts"},
    {.field = "moe_intermediate_size",
     .key = "model.moe_ffn_hidden_size",
     .resolved_key = "model.moe.ffn_hidden_size"},
    {.field = "shared_expert_intermediate_size",
     .key = SHARED_KEY,
     .resolved_key = "model.moe.shared_hidden_size"},
    {0},
};

void pt_experts_require_shared(pt_conversion *c)
{
    if (c->get(c, "model.moe.shared_hidden_size") == 0)
        c->blame(c, SHARED_KEY, "");
}

bool pt_experts_exist(const pt_conversion *c)
{
    return strchr(c->experts, '1');
}

void pt_experts_read_softmax(pt_conversion *c)
{
    c->set(c, "model.moe_router_pre_softmax", "norm_topk_prob",
           !pt_field_is_on(c, "norm_topk_prob"));
}

void pt_experts_write_softmax(pt_conversion *c)
{
    pt_field_set(c, "norm_topk_prob", json_boolean(c->get(c, "model.moe.routing.normalised") != 0));
}

void pt_experts_read_qwen(pt_conversion *c)
{
    pt_experts_read_softmax(c);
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

void pt_experts_write_qwen(pt_conversion *c)
{
    if (!pt_experts_exist(c))
        return;
    pt_experts_write_softmax(c);
    json_t *dense = json_array();
    for (int i = 0; i < c->n_layers; i++)
        if (c->experts[i] == '0')
            json_array_append_new(dense, json_integer(i));
    pt_field_set(c, "mlp_only_layers", dense);
    pt_field_set_whole(c, "decoder_sparse_step", 1);
}

static double read_count(pt_conversion *c, const char *name)
{
    return pt_field_whole(c, name, pt_field_of(c->root, name), 0);
}

void pt_experts_read_groups(pt_conversion *c, int n_best)
{
    double top_groups = c->get(c, "model.moe_router_group_topk");
    if (top_groups > 0 && top_groups < c->get(c, "model.moe_router_num_groups"))
        c->set(c, "model.moe_router_group_best", "model_type", n_best);
}

void pt_experts_read_deepseek(pt_conversion *c, int n_best)
{
    pt_experts_read_groups(c, n_best);
    c->set(c, SHARED_KEY, "n_shared_experts × moe_intermediate_size",
           read_count(c, "n_shared_experts") * c->get(c, "model.moe_ffn_hidden_size"));
    memset(c->experts, '0', (size_t)fmin(read_count(c, "first_k_dense_replace"), c->n_layers));
}

bool pt_experts_are_group_limited(pt_conversion *c)
{
    return c->get(c, "model.moe.routing.top_groups") < c->get(c, "model.moe.routing.n_groups");
}

/* transformers ranks the groups even where all are eligible, so those become one. */
void pt_experts_write_groups(pt_conversion *c, int n_best)
{
    if (c->get(c, "model.moe.n_experts") < n_best)
        c->blame(c, "model.num_moe_experts", "");
    double best = c->get(c, "model.moe.routing.group_best");
    if (!pt_experts_are_group_limited(c)) {
        pt_field_set_whole(c, "n_group", 1);
        pt_field_set_whole(c, "topk_group", 1);
    } else if (best != n_best) {
        c->blame(c, "model.moe_router_group_topk",
                 pt_arena_printf(c->arena,
                                 " and model.moe_router_topk is %.0f, so a group is scored by its "
                                 "best %.0f, and in transformers by its best %d",
                                 c->get(c, "model.moe_router_topk"), best, n_best));
    }
}

void pt_experts_write_deepseek(pt_conversion *c, int n_best)
{
    pt_field_set_whole(c, "first_k_dense_replace", (double)strspn(c->experts, "0"));
    if (!pt_experts_exist(c))
        return;
    pt_experts_write_groups(c, n_best);
    pt_field_set_whole(c, "n_shared_experts",
                       c->get(c, "model.moe.shared_hidden_size") /
                           c->get(c, "model.moe.ffn_hidden_size"));
}
