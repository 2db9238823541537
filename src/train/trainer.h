/* One rank's updates and evaluations: it feeds the executor and reads back the outcomes, up to
 * PT_STEPS_IN_FLIGHT steps late so that the device never waits for the host. */
#pragma once

#include "train/trainer_state.h"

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

/* The mean loss over the first pt_dataset_eval_iters() batches.
 * Collect every update first. */
pt_status pt_trainer_evaluate(pt_trainer *trainer, pt_split split, pt_evaluation *out,
                              pt_error *err);
