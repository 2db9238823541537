/* Finds the files of a Hugging Face folder that stay true when its weights are trained. */
#pragma once

#include "base/arena.h"
#include "config/config.h"

typedef struct {
    const char *path; /* The path is relative to the model's folder. */
    int depth;        /* The file lies this many subfolders down. */
    int64_t bytes;
} pt_hf_extra;

typedef struct {
    pt_hf_extra *items;
    int count;
} pt_hf_extras;

/* Lists such files of checkpoint.pretrained_checkpoint, without the run's own data and outputs.
 * The top folder's come first, and smaller files before larger ones. */
pt_hf_extras pt_hf_extras_list(pt_arena *arena, const pt_config *config);
