/* What a run reads and never changes. The ranks of a process share the files. */
#pragma once

#include "checkpoint/foreign/assets.h"
#include "checkpoint/foreign/hf_weights.h"
#include "data/dataset.h"
#include "plan/plan.h"

typedef struct {
    const pt_plan *plan;
    pt_dataset *dataset;
    pt_hf_weights *imported; /* NULL to start from seeded weights, or from a checkpoint. */
    /* Why the imported model cannot be read. A run that has checkpoints may not need it. */
    pt_fault import_fault;
    /* Describes a change of data that dataset.allow_data_change allowed. */
    const char *data_warning;
} pt_inputs;

/* Opens the dataset and any imported model. Call pt_inputs_close() even after a failure. */
pt_status pt_inputs_open(pt_inputs *inputs, const pt_plan *plan, pt_error *err);
void pt_inputs_close(pt_inputs *inputs);

/* Where the data starts. Unless it starts afresh, each source continues from its saved position. */
typedef enum { PT_DATA_AFRESH, PT_DATA_OF_ANOTHER_RUN, PT_DATA_OF_OWN_RUN } pt_data_start;

/* Makes a rank's view of the inputs for a run that starts from `saved`. The view lives in `arena`,
 * and is not closed. Every rank decides alike, without a collective. */
pt_status pt_inputs_resume(const pt_inputs **out, pt_arena *arena, const pt_inputs *inputs,
                           const pt_reader *saved, pt_data_start start, pt_error *err);

/* The data's history as JSON, for the manifest of every checkpoint that this process saves. */
const char *pt_inputs_record(pt_arena *arena, const pt_inputs *inputs);

/* Checks the corpus against the tokenizer among a model's assets. If the assets have none, it adds
 * the corpus's. */
pt_status pt_inputs_match_tokenizer(pt_assets *assets, pt_arena *arena, const pt_inputs *inputs,
                                    pt_error *err);

/* Warns of data that can be trained on but is probably a mistake. */
void pt_inputs_warn(pt_arena *arena, const pt_inputs *inputs);
