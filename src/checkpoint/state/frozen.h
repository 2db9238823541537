/* Loads and identifies the frozen weights that an adapter run's checkpoints leave out. Every
 * function is collective, since the ranks divide the hashing of those weights. */
#pragma once

#include "checkpoint/adapters/base.h"
#include "checkpoint/format/carried.h"
#include "exec/executor.h"

/* Describes the base from which a run with adapters begins. NULL stands for seeded weights, which
 * only the miniatures of `verify` have. `out` lives in `arena`. */
pt_status pt_frozen_describe(pt_frozen_base *out, pt_arena *arena, const pt_executor *executor,
                             pt_base *base, pt_error *err);

/* Loads the base of the adapters in `saved`, refuses any other, and describes it as above. */
pt_status pt_frozen_load(pt_frozen_base *out, pt_arena *arena, const pt_executor *executor,
                         pt_reader *saved, pt_error *err);

/* Loads that base with the adapters merged into it, for a run that has none. On rank 0, `assets`
 * gains the base's untrained layers of multi-token prediction. */
pt_status pt_frozen_load_merged(pt_assets *assets, pt_arena *arena, const pt_executor *executor,
                                pt_reader *saved, pt_error *err);

/* Opens the base that those would load, and with `hashes` checks its fingerprint. */
pt_status pt_frozen_check(const pt_plan *plan, const pt_reader *saved, bool hashes, pt_error *err);
