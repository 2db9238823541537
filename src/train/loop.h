/* A whole run on one rank: when to update, evaluate, report, save and stop. */
#pragma once

#include "train/trainer.h"

/* Runs to the end or to a stop. Collective, and rank 0 alone reports. A failure on any rank that
 * leaves the weights intact is returned only once they are saved. Sets `*was_stopped` if a request
 * to stop left work undone. The arena must outlive the device. */
pt_status pt_loop_run(pt_trainer *trainer, pt_arena *arena, bool *was_stopped, pt_error *err);

/* The samples from where the trainer began to the end of the whole run. */
double pt_loop_samples_left(const pt_trainer *trainer);
