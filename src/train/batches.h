/* Which samples an update takes, or took, as a run's checkpoints tell. */
#pragma once

#include "checkpoint/format/reader.h"
#include "data/dataset.h"

/* A view of `dataset` in which each source goes on from where it stood in `saved`. A change that
 * would repeat samples, or move them between training and the held-out data, is refused; or if
 * dataset.allow_data_change is set, described in `*warning`. Both live in `arena`. So is a
 * wholly new corpus if `saved` `is_own`, that is, lies in the folder that the run saves to. */
pt_status pt_batches_continue(pt_dataset **out, const char **warning, pt_arena *arena,
                              const pt_config *config, const pt_dataset *dataset,
                              const pt_reader *saved, bool is_own, pt_error *err);

typedef struct {
    const pt_dataset *dataset; /* A view that reads these samples. */
    int64_t first, count;
    const char *warning; /* Or NULL. */
} pt_batch;

/* An update after the checkpoint that `run` would resume is as that run would make it. An earlier
 * one is as it was, whatever `config` now says. `update` counts from 1. */
pt_status pt_batches_find(pt_batch *out, pt_arena *arena, const pt_config *config,
                          const pt_dataset *dataset, int64_t update, pt_error *err);
