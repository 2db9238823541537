/* Checks that ranks which should hold the same weights still do: data-parallel replicas, and the
 * copies on tensor ranks and tied stages. */
#pragma once

#include "exec/executor.h"

typedef struct {
    const pt_executor *executor;
    uint64_t *hashes; /* One hash for each of the model's tensors. */
} pt_replicas;

pt_replicas pt_replicas_of(pt_arena *arena, const pt_executor *executor);

/* Compares the replicas. Collective over the world, while no update is queued. It all-gathers
 * weights as the next update would, and uses the start-up and staging memory. A difference fails at
 * least one rank, with a message that names a tensor and two ranks. */
pt_status pt_replicas_check(const pt_replicas *replicas, pt_error *err);
