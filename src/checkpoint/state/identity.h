/* Identifies runs, and the checkpoints or models that they began from. */
#pragma once

#include "checkpoint/format/reader.h"
#include "checkpoint/state/inputs.h"

/* Draws a random id, which is never 0. */
uint64_t pt_identity_draw(void);

/* Describes a run's source by its path alone. `path` may be NULL. */
pt_run_source pt_identity_of_path(const char *path);

/* Hashes a few weights of every imported tensor, so that the model is recognised after it has
 * moved. */
pt_status pt_identity_of_model(uint64_t *out, const pt_inputs *inputs, pt_error *err);

/* The run that saved a checkpoint. For format 1, its configuration says what it began from. */
pt_run_identity pt_identity_of_checkpoint(const pt_reader *saved);

/* The identity of a run that has no checkpoint of its own yet. `save` may be NULL. */
pt_run_identity pt_identity_new(const char *save, pt_run_source load, pt_run_source base);

/* The identity of the run that continues from a checkpoint in `save`. A copy of the folder gets a
 * new id. */
pt_run_identity pt_identity_resumed(const pt_reader *saved, const char *save);

/* Which of the run's two sources is the same as `named`; or NULL. */
const pt_run_source *pt_identity_find_source(const pt_run_identity *run, pt_run_source named);
