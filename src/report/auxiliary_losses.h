/* The losses besides the language model's, as they are reported: under Megatron's names and without
 * their coefficients. The routers' are means over the expert layers. */
#pragma once

#include "config/config.h"

enum { PT_N_ROUTER_LOSSES = 3, PT_MOST_AUXILIARY_LOSSES = PT_N_ROUTER_LOSSES + PT_MOST_DEPTHS };

typedef struct {
    int count; /* Only the losses that are in use are listed. */
    const char *names[PT_MOST_AUXILIARY_LOSSES];
    double values[PT_MOST_AUXILIARY_LOSSES];
} pt_auxiliary_losses;

pt_auxiliary_losses pt_auxiliary_losses_of(const pt_model_config *config, const pt_totals *totals);
