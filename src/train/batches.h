/* Which samples an update takes, or took, as a run's checkpoints tell. */
#pragma once

#include "data/dataset.h"

typedef struct {
    const pt_dataset *dataset; /* A view that reads these samples. */
    int64_t first, count;
    const char *warning; /* Or NULL. */
} pt_batch;

/* An update after the checkpoint that `run` would resume is as that run would make it. An earlier
 * one is as it was, whatever `config` now says. `update` counts from 1. */
pt_status pt_batches_find(pt_batch *out, pt_arena *arena, const pt_config *config,
                          const pt_dataset *dataset, int64_t update, pt_error *err);
