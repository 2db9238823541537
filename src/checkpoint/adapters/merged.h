/* Reads the model that a checkpoint computes, with any adapters merged into its weights. */
#pragma once

#include "checkpoint/adapters/base.h"

typedef struct pt_merged pt_merged;

/* Returns the run's configuration without adapters. An adapter on a tied output layer unties it. */
pt_status pt_merged_config(const pt_config **out, pt_arena *arena, const pt_config *run,
                           pt_error *err);

/* Borrows `saved`. An adapter run's base is opened as by pt_base_open(), and the caller checks its
 * fingerprint. Close `*out` even after a failure. It serves one thread. */
pt_status pt_merged_open(pt_merged **out, pt_reader *saved, const char *base_path, pt_error *err);
void pt_merged_close(pt_merged *merged);

pt_base *pt_merged_base(pt_merged *merged);

bool pt_merged_has(pt_merged *merged, const pt_tensor *tensor);

/* Writes a box of W + scale·B·A in fp32, without gaps. `tensor` is a row of a model with the
 * tensors of pt_merged_config(), and is known by its name. */
pt_status pt_merged_read(pt_merged *merged, const pt_tensor *tensor, pt_box box, float *values,
                         pt_error *err);
