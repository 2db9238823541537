/* The op that applies a tensor's update rule to some of its elements. */
#pragma once

#include "device/device.h"
#include "layout/placement.h"

/* The arrays of a unit's optimizer state. */
enum { PT_MASTER, PT_M, PT_V, PT_M_EXPONENTS, PT_V_EXPONENTS, PT_STATE_ARRAYS };

/* Matrices of one row over the same range of a unit. An array that the unit lacks is absent. So is
 * `weight`, where it is the master weight itself or is packed. */
typedef struct {
    pt_range range;
    pt_matrix weight, grad, state[PT_STATE_ARRAYS];
} pt_optimizer_rows;

/* Returns the op for the unit's elements `part`, which lie within both `slot` and `rows`. */
pt_update_op pt_update_of(const pt_config *config, const pt_step_state *state, const pt_slot *slot,
                          const pt_optimizer_rows *rows, pt_range part);
