/* Applies the update rule to one rank's shard of a unit. */
#pragma once

#include "config/config.h"
#include "device/device.h"
#include "layout/placement.h"

/* Rows that all cover `range` of the unit. `weight` is absent where the master is the weight, and
 * `v` under SGD. */
typedef struct {
    pt_range range;
    pt_matrix master, weight, grad, m, v;
} pt_optimizer_shard;

/* `tensors` is the whole table. */
void pt_update_unit(pt_stream *stream, const pt_optimizer_config *config,
                    const pt_step_state *state, const pt_tensor *tensors, const pt_unit *unit,
                    const pt_optimizer_shard *shard);
