/* The FLOPs that train on an example of any length, without a dry run for each. */
#pragma once

#include "plan/plan.h"

enum { PT_FLOPS_LENGTHS = 32 };

typedef struct {
    double a_token[PT_FLOPS_LENGTHS]; /* Outside the head, in a sequence of 2ⁱ tokens. */
    double a_target;                  /* In the head. */
} pt_flops_table;

pt_flops_table pt_flops_table_of(const pt_plan *plan);

/* Counts those outside the head. */
double pt_flops_of_sequence(const pt_flops_table *table, int64_t length);
