/* Continues a run's order of examples from a checkpoint. */
#pragma once

#include "data/history.h"

/* The history that goes on from `past`, which has come as far as `reached`, with the data that a
 * new run would start `wanted` with. At least one of the two is of examples. `*harm` says why
 * examples would repeat or be missed; or is NULL. All lives in `arena`. */
pt_data_history pt_resuming_history(pt_arena *arena, const pt_data_history *past,
                                    const pt_data_history *wanted, pt_batch_phase reached,
                                    const char **harm);
