/* Loads what a run starts from. */
#pragma once

#include "checkpoint/foreign/assets.h"
#include "checkpoint/format/folder.h"
#include "checkpoint/state/inputs.h"
#include "config/record/record.h"
#include "exec/executor.h"

typedef struct {
    const char *folder; /* Of a checkpoint or an imported model; NULL for seeded weights. */
    bool continues;     /* A run's, and not only its weights. */
    bool is_own;        /* That run's checkpoint lies in checkpoint.save. */
    pt_progress progress;
    const pt_inputs *inputs; /* With each source where the checkpoint left it. */

    const pt_config *schedule;   /* Whose is in force, */
    const char *schedule_record; /* and its record unless it is this run's own. */

    /* On rank 0 alone. */
    pt_run_identity run;
    uint64_t parent_id; /* Of the run whose checkpoint it continues. */
    bool abandons;      /* What was logged after that update may not be done again. */
    const pt_change *changes;
    int n_changes;
    pt_assets assets;
} pt_origin;

/* Whether logs that bear this id are of the run's earlier legs. Those of format 1 bear none. */
static inline bool pt_origin_owns(const pt_origin *origin, uint64_t id)
{
    return origin->is_own && (id == origin->run.id || (!id && !origin->run.former_id));
}

/* The checkpoints of the run that this one would continue, from the one that it would load back to
 * the oldest. None if it would start at update 0. They live in `arena`. */
pt_status pt_resume_lineage(const pt_listed **out, int *count, pt_arena *arena,
                            const pt_config *config, pt_error *err);

/* Collective. `out` lives in `arena`. */
pt_status pt_resume(pt_origin *out, pt_arena *arena, const pt_executor *executor,
                    const pt_inputs *inputs, pt_error *err);
