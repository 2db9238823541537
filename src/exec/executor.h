/* What one rank holds while it runs a plan: its memory, streams and groups, and views of them. */
#pragma once

#include "exec/pace.h"
#include "parallel/groups.h"
#include "plan/plan.h"

enum { PT_STAGING_BYTES = 1 << 20 };

typedef struct {
    pt_stream *stream; /* NULL for a lane that no list uses. */
    pt_event *fork, **signals;
} pt_lane_state;

/* Hears of each action as it is queued. A list is not captured or replayed while it has one. */
typedef struct pt_action_observer {
    void (*begin)(struct pt_action_observer *self, const pt_action *action);
    void (*end)(struct pt_action_observer *self, const pt_action *action);
} pt_action_observer;

typedef struct {
    const pt_plan *plan;
    const pt_stage *stage;
    pt_device *device;
    int rank;
    pt_groups groups;
    void *pools[PT_POOL_COUNT];
    pt_lane_state lanes[PT_LANE_COUNT];
    pt_host_counts host;
    void *staging; /* PT_STAGING_BYTES, for between lists. */
    pt_event *idle;
    int64_t **muon_shares; /* For each round, those of its all-to-all there and of the one back. */
    pt_graph **graphs;     /* For the update's spans; NULL until captured. */
    int64_t n_updates;

    /* Unless NULL, these time the list that is being queued. */
    pt_pace_slot *pace;
    pt_action_observer *observer;
} pt_executor;

/* Refuses a recipe whose products the device lacks. */
pt_status pt_executor_check_recipe(const pt_device *device, const pt_config *config, pt_error *err);

/* The host memory in which a rank keeps the counts of its all-to-alls, of experts and of Muon. It
 * grows as the square of their groups. */
double pt_executor_count_bytes(const pt_stage *stage);

/* These three wait for all that is queued, and so are for between lists. */
pt_status pt_executor_wait(const pt_executor *executor, pt_error *err);
pt_status pt_executor_transfer(const pt_executor *executor, pt_transfer_op transfer, pt_error *err);

/* Leaves every rank with the largest value: of one below 2⁴⁸ and zeros, or of several below 2²⁴. */
pt_status pt_executor_agree(const pt_executor *executor, int64_t *value, const char *subject,
                            pt_error *err);

/* NULL for PT_NO_BUFFER. */
void *pt_executor_buffer(const pt_executor *executor, int buffer);

/* This rank's elements of a unit. */
pt_range pt_executor_shard(const pt_executor *executor, int unit, pt_axes sharded);

/* Of those that it updates, the ones that no replica along the data axes answers for. */
pt_range pt_executor_share(const pt_executor *executor, int unit);

/* A shard as one row; absent for PT_NO_BUFFER. */
pt_matrix pt_executor_piece(const pt_executor *executor, int unit, pt_piece piece);

/* The unit's reduced gradient, over the elements that this rank updates. The norm and every update
 * rule read this one. */
pt_matrix pt_executor_gradient(const pt_executor *executor, int unit);

pt_step_state *pt_executor_step_state(const pt_executor *executor);

/* Rows of pt_plan_amax_history(), from `first`. */
pt_matrix pt_executor_amaxes(const pt_executor *executor, int first, int64_t count);
