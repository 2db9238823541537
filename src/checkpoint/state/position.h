/* Finds the position of each data source in a checkpoint, and continues from it. */
#pragma once

#include "checkpoint/format/reader.h"
#include "data/dataset.h"

/* The history that `saved` records. Format 1 has none, so it is inferred, and `*doubt` says why if
 * that cannot be trusted. */
pt_status pt_position_history(pt_data_history *out, const char **doubt, pt_arena *arena,
                              const pt_config *config, const pt_dataset *dataset,
                              const pt_reader *saved, pt_error *err);

pt_batch_phase pt_position_reached(const pt_reader *saved);

/* Makes a view of `dataset` in which each source continues from its position in `saved`. It refuses
 * a change that would repeat samples or move them between training and the held-out data. If
 * `is_own`, which means that `saved` lies in checkpoint.save, it also refuses a wholly new corpus.
 * With dataset.allow_data_change it sets `*warning` instead. Both results live in `arena`. */
pt_status pt_position_continue(pt_dataset **out, const char **warning, pt_arena *arena,
                               const pt_config *config, const pt_dataset *dataset,
                               const pt_reader *saved, bool is_own, pt_error *err);
