/* One rank's updates and evaluations: it feeds the executor and reads back the outcomes, up to
 * PT_STEPS_IN_FLIGHT steps late so that the device never waits for the host. */
#pragma once

#include "checkpoint/state/resume.h"
#include "report/profile.h"
#include "report/result.h"

typedef struct {
    pt_feed_head *feed;
    pt_step_state *outcome;
    pt_event *began, *done;
    pt_pace_slot pace;
} pt_trainer_slot;

typedef struct {
    const pt_inputs *inputs;
    pt_executor executor;
    pt_trainer_slot slots[PT_STEPS_IN_FLIGHT];
    pt_sample sample; /* The feed reads each sample into this one. */
    pt_origin origin;
    int64_t n_queued, n_collected; /* Updates since this process began, skipped ones included. */
    int64_t updates_done;          /* The run's applied updates, as of the last one collected. */
    pt_scaler scaler;
    double pass_s; /* This rank's latest measured time for one microbatch's passes. */

    /* The caller may set these after opening. */
    double peak_flops; /* A rank's peak FLOPs a second; 0 if unknown. */
    pt_profile_request profile;

    /* Once a rank has a fault, it poisons every batch that it queues: all ranks skip that update
     * and learn why, so the weights stay intact. With `defers_faults`, unreadable data is such a
     * fault. */
    bool defers_faults, asks_to_save;
    pt_fault fault;

    /* A callback that replaces the loop's reports. It sees each update before the next is
     * queued. */
    pt_status (*on_update)(void *context, const pt_update_result *result, pt_error *err);
    void *context;
} pt_trainer;

/* Builds the rank's state and loads its weights. The arena and the device own all that the trainer
 * holds. Collective, as are queueing and evaluating. */
pt_status pt_trainer_open(pt_trainer *trainer, pt_arena *arena, const pt_inputs *inputs,
                          pt_device *device, pt_comm *comm, pt_error *err);

/* Queues the next update. Collect first if pt_trainer_should_collect() says so. */
pt_status pt_trainer_queue(pt_trainer *trainer, pt_error *err);

/* Whether the oldest queued update has ended, or holds the slot that the next one needs. */
bool pt_trainer_should_collect(const pt_trainer *trainer);

/* Waits for the oldest queued update. */
pt_status pt_trainer_collect(pt_trainer *trainer, pt_update_result *result, pt_error *err);

/* The run's progress as of the last update that was collected. */
pt_progress pt_trainer_progress(const pt_trainer *trainer);

typedef struct {
    double loss;
    bool stopping, is_whole; /* A request to stop may cut the evaluation short. */
    bool has_failed;         /* Some rank has a fault, so the evaluation is incomplete. */
} pt_evaluation;

/* The mean loss over the first validation.eval_iters batches. Collect every update first. */
pt_status pt_trainer_evaluate(pt_trainer *trainer, pt_split split, pt_evaluation *out,
                              pt_error *err);
