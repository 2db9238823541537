/* A whole run on one rank: when to update, evaluate, report and stop. */
#pragma once

#include "train/trainer.h"

/* Collective. Rank 0 alone reports, and ends the run on a non-finite value once that is recorded.
 */
pt_status pt_loop_run(pt_trainer *trainer, pt_error *err);
