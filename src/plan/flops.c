#include "plan/flops.h"

#include "plan/phases.h"

static double measure(const pt_plan *plan, int64_t length, int64_t n_targets)
{
    pt_microbatch_shape shape = {
        .n_sequences = 1, .length = length, .n_examples = 1, .n_targets = n_targets};
    return pt_plan_shape_flops(plan, shape);
}

pt_flops_table pt_flops_table_of(const pt_plan *plan)
{
    pt_flops_table table = {.a_target = measure(plan, 1, 1) - measure(plan, 1, 0)};
    for (int i = 0; i < PT_FLOPS_LENGTHS && 1LL << i <= 2 * plan->config->dataset.seq_length; i++)
        table.a_token[i] = measure(plan, 1LL << i, 0) / (double)(1LL << i);
    return table;
}

/* A token's cost is linear in its sequence's length, so interpolation is exact without a window. */
double pt_flops_of_sequence(const pt_flops_table *table, int64_t length)
{
    int below = ilogb((double)length);
    double beyond = ldexp((double)length, -below) - 1;
    double a_token = (1 - beyond) * table->a_token[below] + beyond * table->a_token[below + 1];
    return a_token * (double)length;
}
