/* Everything about a run that is fixed before its first step: a pure function of the resolved
 * configuration. `ptrain plan` prints it and `ptrain run` follows it. */
#pragma once

#include "layout/placement.h"
#include "model/frame.h"
#include "plan/action.h"

/* A unit's persistent buffers. In fp32 the master is the weights' own buffer. Those that the run
 * has no use for are PT_NO_BUFFER. */
typedef struct {
    int weights, gradients, master, m, v;
} pt_unit_buffers;

typedef struct {
    int count;
    int units[PT_BLOCK_MAX_UNITS];
    int of_param[PT_BLOCK_MAX_PARAMS]; /* An index into `units`. */
} pt_block_units;

/* Byte offsets of what the host sends for a list: the rates first, then these for each sequence. */
typedef struct {
    int64_t samples, tokens, labels, end;
} pt_feed_layout;

typedef struct {
    const pt_config *config;
    pt_mesh mesh;
    pt_placement placement;
    pt_model model;

    pt_unit *units;
    pt_unit_buffers *unit_buffers;
    pt_block_units *block_units;
    int n_units;

    pt_buffer *buffers;
    int n_buffers;
    int step_state, feed, rope_table; /* Persistent buffers. */
    int64_t pool_bytes[PT_POOL_COUNT];

    pt_action_list update;     /* Empty under skip_train. */
    pt_action_list evaluation; /* One batch. Empty if the run evaluates nothing. */
} pt_plan;

/* The result lives in `arena`, and `config` outlives it. */
const pt_plan *pt_plan_build(pt_arena *arena, const pt_config *config);

/* A rank's device memory. */
int64_t pt_plan_bytes(const pt_plan *plan);

bool pt_plan_evaluates(const pt_config *config, pt_split split);

pt_feed_layout pt_plan_feed(const pt_plan *plan, const pt_action_list *list);
