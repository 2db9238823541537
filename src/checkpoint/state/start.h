/* Decides where a run starts, and refuses a command that cannot be carried out as it is written. */
#pragma once

#include "checkpoint/format/folder.h"
#include "checkpoint/state/inputs.h"

/* The key whose folder has the checkpoint. PT_NOWHERE stands for seeded or imported weights. */
typedef enum { PT_NOWHERE, PT_OWN, PT_LOADED, PT_PRETRAINED, PT_PLACE_COUNT } pt_place;

typedef struct {
    pt_place place;
    const pt_listed *candidates; /* The first undamaged one is loaded. */
    int n_candidates;
    int64_t step;             /* The update that was asked for, or -1. */
    int64_t newest_own;       /* The latest update in checkpoint.save, or -1. */
    pt_run_source load, base; /* The sources that the command names. */
    int holds[PT_PLACE_COUNT];
} pt_start;

/* The folder of checkpoints that a place's key names, or NULL. */
const char *pt_start_folder(const pt_config *config, pt_place place);

/* Whether checkpoint.load names something other than checkpoint.save or an update in it. */
bool pt_start_loads_another(pt_arena *arena, const pt_config *config);

/* Finds the checkpoints to start from. Only one rank calls it, since another could see the folders
 * a moment later. A command that only reads passes no `inputs`, and may then name any run's folder.
 * Close `out` even after a failure; until then no run deletes the newest candidate. */
pt_status pt_start_find(pt_start *out, pt_arena *arena, const pt_config *config,
                        const pt_inputs *inputs, pt_error *err);
void pt_start_close(pt_start *start);
