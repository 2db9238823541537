/* Tells runs apart, and what they began from. */
#pragma once

#include "checkpoint/format/reader.h"
#include "checkpoint/state/inputs.h"

/* Random, and never 0. */
uint64_t pt_identity_draw(void);

/* All that its path tells of a source. `path` may be NULL. */
pt_run_source pt_identity_of_path(const char *path);

/* A hash of a few weights of every tensor, which follows a model to another folder. */
pt_status pt_identity_of_model(uint64_t *out, const pt_inputs *inputs, pt_error *err);

/* The run that saved a checkpoint. For format 1, its configuration says what it began from. */
pt_run_identity pt_identity_of_checkpoint(const pt_reader *saved);

/* Of a run that has no checkpoint of its own yet. `save` may be NULL. */
pt_run_identity pt_identity_new(const char *save, pt_run_source load, pt_run_source base);

/* Of the run that goes on from a checkpoint in `save`. In a copy of its folder it is another. */
pt_run_identity pt_identity_resumed(const pt_reader *saved, const char *save);

/* The source of the run's that `named` stands for, or NULL. */
const pt_run_source *pt_identity_find_source(const pt_run_identity *run, pt_run_source named);
