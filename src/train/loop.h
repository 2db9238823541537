/* A whole run on one rank: when to update, evaluate, report, save and stop. */
#pragma once

#include "train/trainer.h"

/* Collective. Rank 0 alone reports. A failure that leaves the weights whole, on any rank, is
 * returned only once they are saved. Sets `*was_stopped` if a request to stop left work undone. The
 * arena outlives the device. */
pt_status pt_loop_run(pt_trainer *trainer, pt_arena *arena, bool *was_stopped, pt_error *err);

/* From where the trainer began to the end of the whole run. */
int64_t pt_loop_updates_left(const pt_trainer *trainer);
