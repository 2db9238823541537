/* Finds a blend's held-out losses, for each source and as a whole, from each token's
 * log-probability. */
#pragma once

#include "train/trainer_state.h"

void pt_source_losses_open(pt_trainer *trainer, pt_arena *arena);

/* Adds this rank's part of an evaluation's batch that has ended. Batch 0 starts the sums. */
void pt_source_losses_add(pt_trainer *trainer, pt_split split, int64_t batch);

/* Sets the losses of a whole evaluation. Those of the sources last until the next. Collective. */
pt_status pt_source_losses_finish(pt_trainer *trainer, pt_split split, pt_evaluation *out,
                                  pt_error *err);
