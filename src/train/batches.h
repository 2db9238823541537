/* Finds the samples that an update takes, or took, from a run's checkpoints. */
#pragma once

#include "data/dataset.h"

typedef struct {
    const pt_dataset *dataset; /* A view that reads these samples. */
    int64_t first, count;
    const char *warning; /* Describes a change of data that was allowed; or NULL. */
} pt_batch;

/* Finds the samples of `update`, which counts from 1. An update after the newest checkpoint follows
 * `config`, as a resumed run would. An earlier one follows the checkpoint's history. */
pt_status pt_batches_find(pt_batch *out, pt_arena *arena, const pt_config *config,
                          const pt_dataset *dataset, int64_t update, pt_error *err);
