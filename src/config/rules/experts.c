/* Rules on experts and their router that no other sizes of the mesh would satisfy. */
#include "config/rules/conditions.h"

#define TOP_K_KEY "model.moe_router_topk"
#define GROUPS_KEY "model.moe_router_num_groups"
#define TOP_GROUPS_KEY "model.moe_router_group_topk"
#define RATE_KEY "model.moe_router_bias_update_rate"
#define LOSSES_KEY "model.moe_router_load_balancing_type"
#define COEFFICIENTS_KEY "model.moe_aux_loss_coeff"
#define CAPACITY_KEY "model.moe_expert_capacity_factor"
#define PAD_KEY "model.moe_pad_expert_input_to_capacity"
#define POLICY_KEY "model.moe_token_drop_policy"
#define MOE_KEYS                                                                                   \
    EXPERTS_KEY " " FREQUENCY_KEY " " TOP_K_KEY " " GROUPS_KEY " " TOP_GROUPS_KEY " " FUNCTION_KEY \
                " " BIAS_KEY " " RATE_KEY " " LOSSES_KEY " " COEFFICIENTS_KEY " " CAPACITY_KEY     \
                " " PAD_KEY " " POLICY_KEY " model.moe_ffn_hidden_size "                           \
                "model.moe_shared_expert_intermediate_size model.moe_router_pre_softmax "          \
                "model.moe_router_topk_scaling_factor model.moe_z_loss_coeff "                     \
                "model.moe_layer_recompute"

#define TOP_K GET("model.moe.routing.top_k")
#define N_GROUPS GET("model.moe.routing.n_groups")
#define N_LOSSES (pt_settings_read(s, LOSSES_KEY)->n_choices)

/* clang-format off */
WHEN(layers_given_twice, PATTERN && MOE && CHANGED(FREQUENCY_KEY))
WHEN(too_few_experts, TOP_K > GET("model.moe.n_experts"))
WHEN(router_has_no_gradient, TOP_K == 1 && ON("model.moe.routing.normalised"))
WHEN(too_few_groups, N_GROUPS < GET("model.moe.routing.top_groups"))
WHEN(groups_uneven, MOE && !too_few_groups(s) && !pt_divides(N_GROUPS, GET(EXPERTS_KEY)))
WHEN(groups_small, TOP_K > GET("eligible_experts") && !too_few_experts(s) && !too_few_groups(s) &&
     !groups_uneven(s))
WHEN(pads_without_capacity, ON("model.moe.pads_to_capacity") && !ON(CAPACITY_KEY))
WHEN(loss_unsupported, MOE && (int)GET(LOSSES_KEY) >> (PT_NO_BALANCING + 1))
WHEN(coefficients_miscount, MOE && !loss_unsupported(s) &&
     (fmax(N_LOSSES, 1) != GET(COEFFICIENTS_KEY) || N_LOSSES != __builtin_popcount((int)GET(LOSSES_KEY))))

WHEN(moe_keys_unused, CHANGED(MOE_KEYS) && !MOE && EP == 1)
WHEN(groups_unused, MOE && GET(GROUPS_KEY) > 1 && !ON(TOP_GROUPS_KEY))
WHEN(rate_unused, MOE && CHANGED(RATE_KEY) && ON(RATE_KEY) && !ON(BIAS_KEY))
WHEN(coefficient_unused, MOE && CHANGED(COEFFICIENTS_KEY) && !coefficients_miscount(s) &&
     !((int)GET(LOSSES_KEY) & ~(1 << PT_NO_BALANCING)))
WHEN(policy_unused, MOE && CHANGED(POLICY_KEY) && !ON(CAPACITY_KEY) && !pads_without_capacity(s))

const pt_rule pt_expert_rules[] = {
    {"pattern", PT_REFUSE, layers_given_twice, FREQUENCY_KEY " " PATTERN_KEY,
     "the layers with experts are given twice: {*}",
     "Remove " FREQUENCY_KEY ": each E of the pattern has experts."},
    {"moe-topk", PT_REFUSE, too_few_experts, TOP_K_KEY " " EXPERTS_KEY,
     "a token cannot choose {" TOP_K_KEY "} of {" EXPERTS_KEY "} experts",
     "Set " TOP_K_KEY " to at most {" EXPERTS_KEY "}, or add experts."},
    {"moe-top1", PT_REFUSE, router_has_no_gradient,
     TOP_K_KEY " model.moe_router_pre_softmax " FUNCTION_KEY " checkpoint.pretrained_checkpoint",
     "the weight of a token's only choice is normalised to 1, so the router gets no gradient",
     "Set model.moe_router_pre_softmax=true, or raise " TOP_K_KEY ". For an imported model, change "
     "norm_topk_prob or num_experts_per_tok in its config.json."},
    {"moe-groups", PT_REFUSE, too_few_groups, TOP_GROUPS_KEY " " GROUPS_KEY,
     "a token is to choose from {" TOP_GROUPS_KEY "} groups, but " GROUPS_KEY " is {" GROUPS_KEY "}",
     "Set " GROUPS_KEY " to a divisor of {" EXPERTS_KEY "} that is at least {" TOP_GROUPS_KEY "}, or "
     "remove " TOP_GROUPS_KEY "."},
    {"moe-groups", PT_REFUSE, groups_uneven, GROUPS_KEY " " EXPERTS_KEY " " TOP_GROUPS_KEY,
     "{" EXPERTS_KEY "} experts do not split into {" GROUPS_KEY "} groups",
     "Set " GROUPS_KEY " to a divisor of {" EXPERTS_KEY "}."},
    {"moe-groups", PT_REFUSE, groups_small, TOP_GROUPS_KEY " " GROUPS_KEY " " TOP_K_KEY " " EXPERTS_KEY,
     "{" TOP_GROUPS_KEY "} of {" GROUPS_KEY "} groups hold {eligible_experts} experts, too few for a "
     "token's {" TOP_K_KEY "} choices",
     "Raise " TOP_GROUPS_KEY ", lower " GROUPS_KEY ", or set " TOP_K_KEY " to at most "
     "{eligible_experts}."},
    {"moe-pad", PT_REFUSE, pads_without_capacity, PAD_KEY " " CAPACITY_KEY,
     "the experts' inputs are to be padded to a capacity, but there is none",
     "Set " CAPACITY_KEY " (1 is an even share), or " PAD_KEY "=false."},
    {"moe-balancing", PT_REFUSE, loss_unsupported, LOSSES_KEY,
     LOSSES_KEY " is {" LOSSES_KEY "}, which ptrain does not support",
     "Use aux_loss, seq_aux_loss, both or none. " BIAS_KEY "=true also evens out the load."},
    {"moe-balancing", PT_REFUSE, coefficients_miscount, COEFFICIENTS_KEY " " LOSSES_KEY,
     "the coefficients {" COEFFICIENTS_KEY "} do not match the losses {" LOSSES_KEY "}",
     "Name each loss once, and give " COEFFICIENTS_KEY " one number for each, in the same order. "
     "A comma parts two numbers, so write decimals with a point."},

    {"moe-unused", PT_WARN, moe_keys_unused, MOE_KEYS,
     "no layer has experts, so their keys have no effect: {*}",
     "Set " EXPERTS_KEY " and give some layer experts, or remove them."},
    {"moe-unused", PT_WARN, groups_unused, GROUPS_KEY " " TOP_GROUPS_KEY,
     "{" GROUPS_KEY "} groups have no effect while a token may choose from all of them",
     "Set " TOP_GROUPS_KEY ", or remove " GROUPS_KEY "."},
    {"moe-unused", PT_WARN, rate_unused, RATE_KEY " " BIAS_KEY,
     "an update rate of {" RATE_KEY "} has no effect without an expert bias",
     "Set " BIAS_KEY "=true, or remove the rate."},
    {"moe-unused", PT_WARN, coefficient_unused, COEFFICIENTS_KEY " " LOSSES_KEY,
     "a coefficient of {" COEFFICIENTS_KEY "} has no effect without a balancing loss",
     "Set " LOSSES_KEY " to aux_loss or seq_aux_loss, or remove the coefficient."},
    {"moe-unused", PT_WARN, policy_unused, POLICY_KEY " " CAPACITY_KEY,
     "the policy {" POLICY_KEY "} has no effect while no token is dropped",
     "Set " CAPACITY_KEY ", or remove the policy."},
    {0},
};
/* clang-format on */
