/* Extends a run's history with the data that it is resumed on. */
#pragma once

#include "data/history.h"

typedef struct {
    pt_data_history history;
    int *places; /* For each of the wanted sources, its index in that history. */
    /* Explains how samples would repeat, or move between training and the held-out data; or NULL.
     * The history is then the best approximation. */
    const char *harm;
} pt_continuation;

/* Continues `past`, the history of a checkpoint that has come as far as `reached`, whose size is
 * unused. `wanted` is the history that a new run would start with. The result borrows from both. */
pt_continuation pt_continuation_of(pt_arena *arena, const pt_data_history *past,
                                   const pt_data_history *wanted, pt_batch_phase reached);
