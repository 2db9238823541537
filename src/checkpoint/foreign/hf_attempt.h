/* Shows a run to a family's descriptor, and collects what the family cannot express. */
#pragma once

#include "config/config.h"
#include "families/family.h"

typedef struct {
    pt_conversion conversion; /* It comes first, so that its callbacks can find the rest. */
    const pt_config *run;
    int64_t n_predictors;  /* The layers of multi-token prediction that the weights will hold. */
    const char *obstacles; /* A line for each thing that the family cannot express. */
} pt_hf_attempt;

/* The attempt, and all that it gives, lives in `arena`. */
pt_hf_attempt pt_hf_attempt_start(pt_arena *arena, const pt_config *run, const pt_family *family);

/* Adds an obstacle, unless the attempt has it already. */
void pt_hf_attempt_add_obstacle(pt_hf_attempt *attempt, const char *line);

/* Returns what a configuration holds for a row of the schema. */
const pt_value *pt_hf_value_of(const pt_config *run, const char *key);

/* Returns the run's value of a key, as messages show it. */
const char *pt_hf_attempt_show(const pt_hf_attempt *attempt, const char *key);
