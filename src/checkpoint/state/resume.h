/* Loads what a run starts from. */
#pragma once

#include "checkpoint/foreign/assets.h"
#include "checkpoint/format/folder.h"
#include "checkpoint/state/inputs.h"
#include "config/record/record.h"
#include "exec/executor.h"

typedef struct {
    const char *folder; /* The checkpoint or imported model; NULL for seeded weights. */
    bool continues;     /* The run's progress was loaded too, and not only its weights. */
    bool is_own;        /* The checkpoint lies in checkpoint.save. */
    pt_progress progress;
    const pt_inputs *inputs; /* Each source stands where the checkpoint left it. */

    const pt_config *schedule;   /* The configuration whose schedule is in force. */
    const char *schedule_record; /* Its JSON, or NULL if it is this run's own. */
    double former_lr; /* The rate that the checkpoint's schedule gives the next update. */

    /* The files named PT_KEPT_PREFIX. Every save writes rank 0's, as they then are. */
    pt_assets kept;
    pt_frozen_base frozen; /* It is set if the run saves adapters. */

    /* The rest is set on rank 0 alone. */
    pt_run_identity run;
    uint64_t parent_id; /* The id of the run that saved the checkpoint. */
    bool abandons;      /* Logs of later updates may never be written again, so they get a copy. */
    const pt_change *changes;
    int n_changes;
    pt_assets assets;
} pt_origin;

/* The updates from there to the run's end. */
int64_t pt_origin_updates_left(const pt_origin *origin);

/* Whether logs with this id were written by this run before it resumed. Format-1 runs wrote no
 * id. */
static inline bool pt_origin_owns(const pt_origin *origin, uint64_t id)
{
    return origin->is_own && (id == origin->run.id || (!id && !origin->run.former_id));
}

/* Lists the checkpoints of the run that this one would continue, from the one that it would load
 * back to the oldest. There are none if it would start at update 0. They live in `arena`. */
pt_status pt_resume_lineage(const pt_listed **out, int *count, pt_arena *arena,
                            const pt_config *config, pt_error *err);

/* Loads a checkpoint, imports a model or seeds the weights. Collective. `out` lives in `arena`. */
pt_status pt_resume(pt_origin *out, pt_arena *arena, const pt_executor *executor,
                    const pt_inputs *inputs, pt_error *err);

typedef struct {
    pt_origin origin;
    const char **damage; /* Why each newer checkpoint would be passed over. */
    int n_damaged;
    bool has_read_all; /* Otherwise some files were judged only by their sizes and headers. */
} pt_preview;

/* Makes the decisions of pt_resume() in one thread, without a device, and changes nothing. */
pt_status pt_resume_preview(pt_preview *out, pt_arena *arena, const pt_inputs *inputs,
                            pt_error *err);
