/* What a run reads and never changes. The ranks of a process share it. */
#pragma once

#include "checkpoint/hf_weights.h"
#include "data/dataset.h"
#include "plan/plan.h"

typedef struct {
    const pt_plan *plan;
    pt_dataset *dataset;
    pt_hf_weights *imported; /* NULL to start from seeded weights. */
} pt_inputs;

/* Close it whether or not this succeeds. */
pt_status pt_inputs_open(pt_inputs *inputs, const pt_plan *plan, pt_error *err);
void pt_inputs_close(pt_inputs *inputs);
