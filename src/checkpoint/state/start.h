/* Decides where a run starts, and refuses a command that cannot be carried out as it is written. */
#pragma once

#include "checkpoint/format/folder.h"
#include "checkpoint/state/inputs.h"

/* Nowhere is seeded weights, or an imported model's. */
typedef enum { PT_NOWHERE, PT_OWN, PT_LOADED, PT_PRETRAINED, PT_PLACE_COUNT } pt_place;

typedef struct {
    pt_place place;
    const pt_listed *candidates; /* The first that is whole is loaded. */
    int n_candidates;
    int64_t step;             /* The update that was asked for, or -1. */
    int64_t newest_own;       /* The latest update in checkpoint.save, or -1. */
    pt_run_source load, base; /* What the command names. */
    int holds[PT_PLACE_COUNT];
} pt_start;

/* The key's path, or NULL. */
const char *pt_start_folder(const pt_config *config, pt_place place);

/* Whether checkpoint.load names more than checkpoint.save or an update in it. */
bool pt_start_loads_another(pt_arena *arena, const pt_config *config);

/* For one rank, since another could see the folders a moment later. A command that only looks
 * passes no `inputs`, and is then not refused for being another run's. Close `out` whatever this
 * returns; until then no run deletes the newest candidate. */
pt_status pt_start_find(pt_start *out, pt_arena *arena, const pt_config *config,
                        const pt_inputs *inputs, pt_error *err);
void pt_start_close(pt_start *start);
