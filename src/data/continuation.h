/* Carries a run's history on into the data that it is resumed with. */
#pragma once

#include "data/history.h"

typedef struct {
    pt_data_history history;
    int *places;      /* For each of the wanted sources, its index in that history. */
    const char *harm; /* How samples would repeat, or change sides between training and the held-out
                         data; or NULL. The history is then the nearest that can be had. */
} pt_continuation;

/* `wanted` is the history that a new run would start with, and `past` that of a checkpoint which
 * has come as far as `reached`, whose size is unused. The result borrows from both. */
pt_continuation pt_continuation_of(pt_arena *arena, const pt_data_history *past,
                                   const pt_data_history *wanted, pt_batch_phase reached);
