/* Finds the model of a Megatron checkpoint, for a command that has no run's settings. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "config/config.h"

/* Loads the model from the checkpoint's run_config.yaml with `files` on top, and prints what is
 * wrong with them. `*out` is NULL for a checkpoint of ours, which takes no files. */
pt_status pt_megatron_settings(const pt_config **out, pt_arena *arena, const char *folder,
                               const char *const *files, int n_files, pt_error *err);
