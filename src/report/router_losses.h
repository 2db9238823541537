/* The routers' losses as they are reported: under Megatron's names, without their coefficients, and
 * as means over the expert layers. */
#pragma once

#include "config/config.h"

enum { PT_N_ROUTER_LOSSES = 3 };

typedef struct {
    int count; /* Only the losses that are in use are listed. */
    const char *names[PT_N_ROUTER_LOSSES];
    double values[PT_N_ROUTER_LOSSES];
} pt_router_losses;

pt_router_losses pt_router_losses_of(const pt_model_config *config, pt_router_sums sums);
