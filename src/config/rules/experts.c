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
#define GATE_KEY "model.moe_shared_expert_gate"
#define BEST_KEY "model.moe_router_group_best"
#define MOE_KEYS                                                                                   \
    EXPERTS_KEY " " FREQUENCY_KEY " " TOP_K_KEY " " GROUPS_KEY " " TOP_GROUPS_KEY " " FUNCTION_KEY \
                " " BIAS_KEY " " RATE_KEY " " LOSSES_KEY " " COEFFICIENTS_KEY " " CAPACITY_KEY     \
                " " PAD_KEY " " POLICY_KEY " model.moe_ffn_hidden_size "                           \
                "model.moe_shared_expert_intermediate_size model.moe_router_pre_softmax "          \
                "model.moe_router_topk_scaling_factor model.moe_z_loss_coeff "                     \
                "model.moe_layer_recompute model.add_router_bias " GATE_KEY " " BEST_KEY

#define TOP_K GET("model.moe.routing.top_k")
#define N_EXPERTS GET("model.moe.n_experts")
#define N_GROUPS GET("model.moe.routing.n_groups")
#define N_LOSSES (pt_settings_read(s, LOSSES_KEY)->n_choices)

/* clang-format off */
WHEN(layers_given_twice, PATTERN && MOE && CHANGED(FREQUENCY_KEY))
WHEN(too_few_experts, TOP_K > N_EXPERTS)
WHEN(router_has_no_gradient, TOP_K == 1 && ON("model.moe.routing.normalised"))
WHEN(too_few_groups, N_GROUPS < GET("model.moe.routing.top_groups"))
WHEN(groups_uneven, N_EXPERTS > 0 && !too_few_groups(s) && !pt_divides(N_GROUPS, N_EXPERTS))
WHEN(groups_small, TOP_K * N_GROUPS > N_EXPERTS * GET("model.moe.routing.top_groups") &&
     !too_few_experts(s) && !too_few_groups(s) && !groups_uneven(s))
WHEN(too_many_best, N_GROUPS > 1 && GET(BEST_KEY) * N_GROUPS > N_EXPERTS && !groups_uneven(s))
WHEN(pads_without_capacity, ON("model.moe.pads_to_capacity") && !ON(CAPACITY_KEY))
WHEN(drops_by_packing, MOE && ON("dataset.has_examples") && ON(CAPACITY_KEY) &&
     GET(CAPACITY_KEY) * TOP_K < N_EXPERTS)
WHEN(loss_unsupported, MOE && (int)GET(LOSSES_KEY) >> (PT_NO_BALANCING + 1))
WHEN(coefficients_miscount, MOE && !loss_unsupported(s) &&
     (fmax(N_LOSSES, 1) != GET(COEFFICIENTS_KEY) || N_LOSSES != __builtin_popcount((int)GET(LOSSES_KEY))))

WHEN(moe_keys_unused, CHANGED(MOE_KEYS) && !MOE && EP == 1)
WHEN(groups_unused, MOE && GET(GROUPS_KEY) > 1 && !ON(TOP_GROUPS_KEY))
WHEN(best_unused, MOE && CHANGED(BEST_KEY) && !ON(TOP_GROUPS_KEY) && !IS_SET("model.family"))
WHEN(gate_unused, MOE && CHANGED(GATE_KEY) && !ON("model.moe.shared_hidden_size"))
WHEN(rate_unused, MOE && CHANGED(RATE_KEY) && ON(RATE_KEY) && !ON(BIAS_KEY))
WHEN(coefficient_unused, MOE && CHANGED(COEFFICIENTS_KEY) && !coefficients_miscount(s) &&
     !((int)GET(LOSSES_KEY) & ~(1 << PT_NO_BALANCING)))
WHEN(policy_unused, MOE && CHANGED(POLICY_KEY) && !ON(CAPACITY_KEY) && !pads_without_capacity(s))

const pt_rule pt_expert_rules[] = {
    {.id = "pattern", .kind = PT_REFUSE, .broken = layers_given_twice,
     .keys = FREQUENCY_KEY " " PATTERN_KEY,
     .message = "the layers with experts are given twice: {*}",
     .fix = "Remove " FREQUENCY_KEY ": each E of the pattern has experts."},
    {.id = "moe-topk", .kind = PT_REFUSE, .broken = too_few_experts, .checks_records = true,
     .keys = TOP_K_KEY " " EXPERTS_KEY,
     .message = "a token cannot choose {model.moe.routing.top_k} of {model.moe.n_experts} experts",
     .fix = "Set " TOP_K_KEY " to at most {" EXPERTS_KEY "}, or add experts."},
    {.id = "moe-top1", .kind = PT_REFUSE, .broken = router_has_no_gradient,
     .keys = TOP_K_KEY " model.moe_router_pre_softmax " FUNCTION_KEY " "
             "checkpoint.pretrained_checkpoint",
     .message = "the weight of a token's only choice is normalised to 1, so the router gets no "
                "gradient",
     .fix = "Set model.moe_router_pre_softmax=true, or raise " TOP_K_KEY ". For an imported "
            "model, change norm_topk_prob or num_experts_per_tok in its config.json."},
    {.id = "moe-groups", .kind = PT_REFUSE, .broken = too_few_groups, .checks_records = true,
     .keys = TOP_GROUPS_KEY " " GROUPS_KEY,
     .message = "a token is to choose from {" TOP_GROUPS_KEY "} groups, but " GROUPS_KEY " is "
                "{" GROUPS_KEY "}",
     .fix = "Set " GROUPS_KEY " to a divisor of {" EXPERTS_KEY "} that is at least "
            "{" TOP_GROUPS_KEY "}, or remove " TOP_GROUPS_KEY "."},
    {.id = "moe-groups", .kind = PT_REFUSE, .broken = groups_uneven, .checks_records = true,
     .keys = GROUPS_KEY " " EXPERTS_KEY " " TOP_GROUPS_KEY,
     .message = "{" EXPERTS_KEY "} experts do not split into {" GROUPS_KEY "} groups",
     .fix = "Set " GROUPS_KEY " to a divisor of {" EXPERTS_KEY "}."},
    {.id = "moe-groups", .kind = PT_REFUSE, .broken = groups_small, .checks_records = true,
     .keys = TOP_GROUPS_KEY " " GROUPS_KEY " " TOP_K_KEY " " EXPERTS_KEY,
     .message = "{" TOP_GROUPS_KEY "} of {" GROUPS_KEY "} groups hold {eligible_experts} "
                "experts, too few for a token's {" TOP_K_KEY "} choices",
     .fix = "Raise " TOP_GROUPS_KEY ", lower " GROUPS_KEY ", or set " TOP_K_KEY " to at most "
            "{eligible_experts}."},
    {.id = "moe-groups", .kind = PT_REFUSE, .broken = too_many_best, .checks_records = true,
     .keys = BEST_KEY " " GROUPS_KEY " " EXPERTS_KEY,
     .message = "a group is scored by its best {" BEST_KEY "} experts, but {" GROUPS_KEY "} groups "
                "of {" EXPERTS_KEY "} experts are smaller",
     .fix = "Lower " BEST_KEY " or " GROUPS_KEY "."},
    {.id = "moe-packing", .kind = PT_REFUSE, .broken = drops_by_packing,
     .keys = CAPACITY_KEY " " TOP_K_KEY " " EXPERTS_KEY,
     .message = "a capacity factor of {" CAPACITY_KEY "} drops tokens by what else is in their "
                "microbatch, so the packing of examples would change the result",
     .fix = "Remove " CAPACITY_KEY ", or raise it to {" EXPERTS_KEY "} / {" TOP_K_KEY "}, which "
            "drops none."},
    {.id = "moe-pad", .kind = PT_REFUSE, .broken = pads_without_capacity,
     .keys = PAD_KEY " " CAPACITY_KEY,
     .message = "the experts' inputs are to be padded to a capacity, but there is none",
     .fix = "Set " CAPACITY_KEY " (1 is an even share), or " PAD_KEY "=false."},
    {.id = "moe-balancing", .kind = PT_REFUSE, .broken = loss_unsupported,
     .keys = LOSSES_KEY,
     .message = LOSSES_KEY " is {" LOSSES_KEY "}, which ptrain does not support",
     .fix = "Use aux_loss, seq_aux_loss, both or none. " BIAS_KEY "=true also evens out the load."},
    {.id = "moe-balancing", .kind = PT_REFUSE, .broken = coefficients_miscount,
     .keys = COEFFICIENTS_KEY " " LOSSES_KEY,
     .message = "the coefficients {" COEFFICIENTS_KEY "} do not match the losses {" LOSSES_KEY "}",
     .fix = "Name each loss once, and give " COEFFICIENTS_KEY " one number for each, in the same "
            "order. A comma parts two numbers, so write decimals with a point."},

    {.id = "moe-unused", .kind = PT_WARN, .broken = moe_keys_unused,
     .keys = MOE_KEYS,
     .message = "no layer has experts, so their keys have no effect: {*}",
     .fix = "Set " EXPERTS_KEY " and give some layer experts, or remove them."},
    {.id = "moe-unused", .kind = PT_WARN, .broken = groups_unused,
     .keys = GROUPS_KEY " " TOP_GROUPS_KEY,
     .message = "{" GROUPS_KEY "} groups have no effect while a token may choose from all of them",
     .fix = "Set " TOP_GROUPS_KEY ", or remove " GROUPS_KEY "."},
    {.id = "moe-unused", .kind = PT_WARN, .broken = best_unused,
     .keys = BEST_KEY " " TOP_GROUPS_KEY,
     .message = "a group's score has no effect while a token may choose from all groups",
     .fix = "Set " TOP_GROUPS_KEY ", or remove " BEST_KEY "."},
    {.id = "moe-unused", .kind = PT_WARN, .broken = gate_unused,
     .keys = GATE_KEY " model.moe_shared_expert_intermediate_size",
     .message = GATE_KEY " has no effect without a shared expert",
     .fix = "Set model.moe_shared_expert_intermediate_size, or remove " GATE_KEY "."},
    {.id = "moe-unused", .kind = PT_WARN, .broken = rate_unused,
     .keys = RATE_KEY " " BIAS_KEY,
     .message = "an update rate of {" RATE_KEY "} has no effect without an expert bias",
     .fix = "Set " BIAS_KEY "=true, or remove the rate."},
    {.id = "moe-unused", .kind = PT_WARN, .broken = coefficient_unused,
     .keys = COEFFICIENTS_KEY " " LOSSES_KEY,
     .message = "a coefficient of {" COEFFICIENTS_KEY "} has no effect without a balancing loss",
     .fix = "Set " LOSSES_KEY " to aux_loss or seq_aux_loss, or remove the coefficient."},
    {.id = "moe-unused", .kind = PT_WARN, .broken = policy_unused,
     .keys = POLICY_KEY " " CAPACITY_KEY,
     .message = "the policy {" POLICY_KEY "} has no effect while no token is dropped",
     .fix = "Set " CAPACITY_KEY ", or remove the policy."},
    {0},
};
/* clang-format on */
