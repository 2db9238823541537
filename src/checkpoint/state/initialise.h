/* Gives a rank its starting state. Each rank makes or reads only its own shard. */
#pragma once

#include "checkpoint/foreign/hf_weights.h"
#include "checkpoint/format/reader.h"
#include "exec/executor.h"

/* Sets the master weights, and the weights that are not quantised. Each tensor comes from whichever
 * source is not NULL and has it, or else from the seed. */
pt_status pt_initialise_weights(const pt_executor *executor, const pt_hf_weights *imported,
                                pt_reader *saved, pt_error *err);

/* Sets the quantised weights, the rotary table and the optimizer's counters. Collective. */
pt_status pt_initialise_rest(const pt_executor *executor, const pt_progress *progress,
                             pt_error *err);
