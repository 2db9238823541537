/* A rank's share of the state as the host sees it, in the form that a shard file holds. No element
 * is in two ranks' shares. */
#pragma once

#include "checkpoint/format/writer.h"
#include "exec/executor.h"

typedef struct pt_snapshot pt_snapshot;

/* Host memory that a rank's copy takes, at most. */
int64_t pt_snapshot_bytes(const pt_stage *stage);

/* The arrays of a whole checkpoint, without the headers and the manifest that name them. */
double pt_snapshot_saved_bytes(const pt_plan *plan);

/* Without `copies`, the shard reads the state where it lies if the host can, and nothing may run
 * meanwhile. The arena and the device own the result. */
pt_status pt_snapshot_open(pt_snapshot **out, pt_arena *arena, const pt_executor *executor,
                           bool copies, pt_error *err);

/* Between lists. The shard holds until the next call. */
pt_status pt_snapshot_take(const pt_snapshot *snapshot, pt_shard *out, pt_error *err);
