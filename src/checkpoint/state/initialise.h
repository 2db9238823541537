/* Gives a rank its starting state. Each makes or reads only its own shard. */
#pragma once

#include "checkpoint/foreign/hf_weights.h"
#include "checkpoint/format/reader.h"
#include "exec/executor.h"

/* Sets the masters, and the weights that are not packed: from whichever source is not NULL and has
 * the tensor, or else from the seed. */
pt_status pt_initialise_weights(const pt_executor *executor, const pt_hf_weights *imported,
                                pt_reader *saved, pt_error *err);

/* Packed weights, the rotary table and the step's counters. Collective. */
pt_status pt_initialise_rest(const pt_executor *executor, const pt_progress *progress,
                             pt_error *err);
