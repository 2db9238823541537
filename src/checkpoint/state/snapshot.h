/* A rank's share of the state as the host sees it, in the form that a shard file holds. No element
 * is in two ranks' shares. */
#pragma once

#include "checkpoint/format/writer.h"
#include "exec/executor.h"

typedef struct pt_snapshot pt_snapshot;

/* The most host memory that a rank's copy of its state takes. */
int64_t pt_snapshot_bytes(const pt_stage *stage);

/* The bytes of all arrays in a checkpoint, without the headers and the manifest. */
double pt_snapshot_saved_bytes(const pt_plan *plan);

/* Prepares to take snapshots. Without `copies`, a shard reads the state in place if the host can
 * address it, and nothing may run meanwhile. The arena and the device own the result. */
pt_status pt_snapshot_open(pt_snapshot **out, pt_arena *arena, const pt_executor *executor,
                           bool copies, pt_error *err);

/* Takes a snapshot while no update is queued. The shard is valid until the next call. */
pt_status pt_snapshot_take(const pt_snapshot *snapshot, pt_shard *out, pt_error *err);
