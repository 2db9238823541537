/* Where a checkpoint left each source of data. */
#pragma once

#include "checkpoint/format/reader.h"
#include "data/dataset.h"

/* The history that `saved` records. Format 1 has none, so it is inferred, and `*doubt` says why if
 * that cannot be trusted. */
pt_status pt_position_history(pt_data_history *out, const char **doubt, pt_arena *arena,
                              const pt_config *config, const pt_dataset *dataset,
                              const pt_reader *saved, pt_error *err);

pt_batch_phase pt_position_reached(const pt_reader *saved);

/* A view of `dataset` in which each source goes on from where it stood in `saved`. A change that
 * would repeat samples, or move them between training and the held-out data, is refused; or if
 * dataset.allow_data_change is set, described in `*warning`. Both live in `arena`. So is a
 * wholly new corpus if `saved` `is_own`, that is, lies in the folder that the run saves to. */
pt_status pt_position_continue(pt_dataset **out, const char **warning, pt_arena *arena,
                               const pt_config *config, const pt_dataset *dataset,
                               const pt_reader *saved, bool is_own, pt_error *err);
