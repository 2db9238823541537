/* Applies the update rule to one rank's shard of a tensor. */
#pragma once

#include "config/config.h"
#include "device/device.h"
#include "layout/tensor.h"

/* Rows over the same elements. `weight` is absent where the master is the weight, and `v` under
 * SGD. */
typedef struct {
    pt_matrix master, weight, grad, m, v;
} pt_optimizer_shard;

/* Updates the columns `part` of the shard, which all belong to `tensor`. */
void pt_update_tensor(pt_stream *stream, const pt_config *config, const pt_step_state *state,
                      const pt_tensor *tensor, const pt_optimizer_shard *shard, pt_range part);
