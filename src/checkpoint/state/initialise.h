/* Gives a rank its starting state. Each rank makes or reads only its own shard. */
#pragma once

#include "checkpoint/state/weight_source.h"
#include "exec/executor.h"

/* The model's own tensors and its adapters' come from different places. */
typedef enum { PT_MODEL_ROWS, PT_ADAPTER_ROWS } pt_table_rows;

/* Sets the master weights of those rows, and the weights that are not quantised. A tensor that the
 * source lacks comes from the seed. */
pt_status pt_initialise_weights(const pt_executor *executor, pt_table_rows rows, pt_weights from,
                                pt_error *err);

/* Sets the quantised weights, the rotary table and the optimizer's counters. Collective. */
pt_status pt_initialise_rest(const pt_executor *executor, const pt_progress *progress,
                             pt_error *err);
