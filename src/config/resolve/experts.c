/* Resolves the keys of experts and their router. Without expert layers every result is 0. */
#include <math.h>

#include "config/layers.h"
#include "config/resolve/formulas.h"

#define WITH_EXPERTS(key, formula) DERIVE("model.moe." key, ON("has_experts") ? (formula) : 0)
#define TOP_K GET("model.moe_router_topk")

static double score_function(pt_settings *s)
{
    double function = GET("model.moe_router_score_function");
    return function == PT_SOFTMAX && !ON("model.moe_router_pre_softmax") ? PT_SOFTMAX_OF_CHOSEN
                                                                         : function;
}

static bool is_normalised(pt_settings *s)
{
    double function = score_function(s);
    return function == PT_SOFTMAX_OF_CHOSEN || (function != PT_SOFTMAX && TOP_K > 1);
}

/* As in Megatron, groups count only with a number to choose from. */
static double group_count(pt_settings *s, const char *key)
{
    return ON("model.moe_router_group_topk") ? GET(key) : 1;
}

static void resolve_routing(pt_settings *s)
{
    WITH_EXPERTS("routing.function", score_function(s));
    WITH_EXPERTS("routing.top_k", TOP_K);
    WITH_EXPERTS("routing.normalised", GET_OR("imported.normalised", is_normalised(s)));
    WITH_EXPERTS("routing.scale", GET("model.moe_router_topk_scaling_factor"));
    WITH_EXPERTS("routing.n_groups", group_count(s, "model.moe_router_num_groups"));
    WITH_EXPERTS("routing.top_groups", group_count(s, "model.moe_router_group_topk"));
    WITH_EXPERTS("routing.group_best",
                 GET_OR("model.moe_router_group_best",
                        fmax(floor(TOP_K / GET("model.moe.routing.top_groups")), 1)));
    DERIVE("eligible_experts", GET("model.moe.n_experts") * GET("model.moe.routing.top_groups") /
                                   fmax(GET("model.moe.routing.n_groups"), 1));
}

static double coefficient(pt_settings *s, int loss)
{
    const pt_value *losses = pt_settings_read(s, "model.moe_router_load_balancing_type");
    for (int i = 0; i < losses->n_choices && i < PT_MAX_NUMBERS; i++)
        if (losses->numbers[i] == loss)
            return pt_settings_read(s, "model.moe_aux_loss_coeff")->numbers[i];
    return 0;
}

static void resolve_balancing(pt_settings *s)
{
    WITH_EXPERTS("has_expert_bias", GET("model.moe_router_enable_expert_bias"));
    WITH_EXPERTS("bias_update_rate",
                 GET("model.moe.has_expert_bias") * GET("model.moe_router_bias_update_rate"));
    WITH_EXPERTS("aux_coeff", coefficient(s, PT_AUX_LOSS));
    WITH_EXPERTS("seq_aux_coeff", coefficient(s, PT_SEQ_AUX_LOSS));
    WITH_EXPERTS("z_coeff", GET("model.moe_z_loss_coeff"));
    WITH_EXPERTS("capacity_factor", GET("model.moe_expert_capacity_factor"));
    WITH_EXPERTS("pads_to_capacity", GET("model.moe_pad_expert_input_to_capacity"));
    WITH_EXPERTS("keeps_heaviest", GET("model.moe_token_drop_policy"));
}

void pt_settings_resolve_experts(pt_settings *s)
{
    if (ON("has_experts")) {
        pt_value *count = pt_settings_at(s, EXPERTS_KEY);
        count->set = count->number > 0;
        pt_require(s, EXPERTS_KEY);
    }
    WITH_EXPERTS("n_experts", GET(EXPERTS_KEY));
    WITH_EXPERTS("ffn_hidden_size",
                 GET_OR("model.moe_ffn_hidden_size", GET("model.ffn_hidden_size")));
    WITH_EXPERTS("shared_hidden_size", GET("model.moe_shared_expert_intermediate_size"));
    /* Megatron gives every router a bias under add_bias_linear. ptrain's checkpoints of such models
     * have none, so only the keys of gpt-oss imply it. */
    if (!WRITTEN("model.add_router_bias") && !IS_SET("model.family"))
        DERIVE("model.add_router_bias", ON("has_experts") && ON("model.add_bias_linear") &&
                                            GET("model.softmax_type") == PT_LEARNABLE_SINKS);
    resolve_routing(s);
    resolve_balancing(s);
}
