/* Finds the straggler among the ranks. All ranks end an update together, so each times what it does
 * alone: reading its samples, and its passes over the first microbatch. */
#pragma once

#include "plan/plan.h"

/* The ranks all-reduce these fields to their maxima. */
typedef struct {
    float data_wait_s;
    float slowest; /* Seconds, with the rank in the last bits. */
    float negated_fastest_s;
} pt_pace_extremes;

/* The timers and results of one update in flight. */
typedef struct {
    pt_event **timers; /* Two for each pass; NULL where nothing is timed. */
    int n_timers, n_recorded;
    pt_pace_extremes *sent, *received; /* In staging memory. */
} pt_pace_slot;

typedef struct {
    double data_wait_s;
    int slowest_rank;            /* It is -1 if it is not known. */
    double slowest_s, fastest_s; /* These are NaN if unknown, or for a single rank. */
} pt_pace;

/* The arena and the device own the slot's memory and timers. */
pt_status pt_pace_open(pt_pace_slot *slot, pt_arena *arena, const pt_stage *stage,
                       pt_device *device, pt_error *err);

/* Records a timer. Call it just before and after queueing an action. `slot` may be NULL. */
void pt_pace_mark(pt_pace_slot *slot, pt_device *device, const pt_action *action);

/* Returns the time of the timed passes, or `otherwise` if the device has not finished them. */
double pt_pace_seconds(const pt_pace_slot *slot, pt_device *device, double otherwise);

/* Queues the comparison with the other ranks, through a little device `scratch`. Collective. */
void pt_pace_compare(const pt_pace_slot *slot, const pt_groups *groups, pt_stream *stream,
                     void *scratch, double data_wait_s, double pass_s);

/* Returns the result of the comparison, once the device has run it. */
pt_pace pt_pace_result(const pt_pace_slot *slot, int world_size);
