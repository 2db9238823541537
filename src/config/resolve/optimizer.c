/* Resolves the update rule and its options. */
#include <math.h>

#include "config/resolve/formulas.h"

#define RULE_KEY "optimizer.optimizer"
#define LAYERWISE_KEY "optimizer.use_layer_wise_distributed_optimizer"
#define STEPS_KEY "optimizer.muon_num_ns_steps"
#define PRODUCTS_KEY "optimizer.muon_fp32_matmul_prec"
#define SKIP_KEY "optimizer.grad_norm_skip_threshold"

static void resolve_muon(pt_settings *s)
{
    DERIVE(LAYERWISE_KEY, ON(LAYERWISE_KEY) || GET(RULE_KEY) == PT_DIST_MUON);
    DERIVE(RULE_KEY, GET(RULE_KEY) == PT_DIST_MUON ? PT_MUON : GET(RULE_KEY));
    /* A fifth step would start aol's four coefficients again, and reverse the update. */
    if (!WRITTEN(STEPS_KEY))
        DERIVE(STEPS_KEY, GET("optimizer.muon_coefficient_type") == PT_AOL ? 4 : GET(STEPS_KEY));
    DEFAULT("optimizer.muon_expert_tp_mode", GET("optimizer.muon_tp_mode"));
    /* These coefficients leave no margin: an error of 0.1% in a singular value grows without bound.
     */
    if (GET("optimizer.muon_coefficient_type") == PT_CANS)
        OVERWRITE(PRODUCTS_KEY, fmax(GET(PRODUCTS_KEY), PT_HIGH_PRODUCTS),
                  "optimizer.muon_coefficient_type");
    DERIVE("optimizer.muon.dtype", GET(PRODUCTS_KEY) == PT_MEDIUM_PRODUCTS ? PT_BF16 : PT_F32);
}

static double decoupled_floor(pt_settings *s)
{
    if (!ON("optimizer.has_decoupled_lr"))
        return 0;
    return GET_OR("optimizer.decoupled_min_lr", GET("optimizer.min_lr"));
}

void pt_settings_resolve_optimizer(pt_settings *s)
{
    resolve_muon(s);
    DERIVE("optimizer.has_decoupled_lr", IS_SET("optimizer.decoupled_lr"));
    DERIVE("optimizer.decoupled_min_lr", decoupled_floor(s));
    DERIVE(SKIP_KEY, isinf(GET(SKIP_KEY)) ? 0 : GET(SKIP_KEY));
    DERIVE("optimizer.offload_fraction",
           ON("optimizer.optimizer_cpu_offload") ? GET("optimizer.optimizer_offload_fraction") : 0);
    pt_assign_if_on(s, "optimizer.log_num_zeros_in_grad", "logger.log_num_zeros_in_grad");
}
