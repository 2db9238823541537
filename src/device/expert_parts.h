/* How every device finds the runs of rows in the ops of expert_ops.h. */
#pragma once

#include "base/count.h"
#include "device/op.h"

/* `group` may be n_groups, for the end of the last. */
static inline int64_t pt_grouped_first_row(const pt_grouped_op *op, int64_t group)
{
    if (!op->ends)
        return op->x.rows / op->n_groups * group;
    return group ? op->ends[group - 1] : 0;
}

/* The op for one group alone, which may have no rows. */
static inline pt_grouped_op pt_grouped_one(const pt_grouped_op *op, int64_t group)
{
    int64_t first = pt_grouped_first_row(op, group);
    int64_t count = pt_grouped_first_row(op, group + 1) - first;
    pt_grouped_op one = *op;
    one.y = pt_matrix_rows(op->y, first, count);
    one.x = pt_matrix_rows(op->x, first, count);
    one.weight = pt_matrix_rows(op->weight, group * op->y.cols, op->y.cols);
    if (op->bias.rows)
        one.bias = pt_matrix_rows(op->bias, group, 1);
    one.ends = NULL;
    one.n_groups = 1;
    return one;
}

/* All that an op of one group does, but for the gradient of its bias. */
static inline pt_matmul_op pt_grouped_matmul(const pt_grouped_op *one)
{
    pt_matrix none = pt_matrix_of(NULL, PT_F32, 0, 0);
    pt_matrix y = one->add ? one->y : none, x = one->add ? one->x : none;
    pt_matmul_op forward = {one->y, one->x, one->weight, one->bias, y, false, true, 1};
    pt_matmul_op to_input = {one->x, one->y, one->weight, none, x, false, false, 1};
    pt_matmul_op to_weight = {one->weight, one->y, one->x, none, one->weight, true, false, 1};
    return one->product == PT_GROUPED_FORWARD    ? forward
           : one->product == PT_GROUPED_TO_INPUT ? to_input
                                                 : to_weight;
}

static inline bool pt_grouped_sums_bias(const pt_grouped_op *op)
{
    return op->product == PT_GROUPED_TO_WEIGHT && op->bias.rows;
}

/* The first rows of a run. A regroup's workspace lists them in the order [source][expert]. */
typedef struct {
    int64_t by_source, by_expert;
} pt_run_start;

PT_PORTABLE int64_t pt_regroup_count(const pt_regroup_op *op, int64_t source, int64_t expert)
{
    return (int64_t)((const float *)op->counts.data)[source * op->counts.stride + expert];
}

/* Where a row of by_source lies in by_expert. Without counts, it does not read `starts`. */
PT_PORTABLE int64_t pt_regroup_row(const pt_regroup_op *op, const pt_run_start *starts, int64_t row)
{
    int64_t n_runs = op->n_sources * op->n_experts;
    if (!op->counts.rows) {
        int64_t length = op->by_source.rows / n_runs, run = row / length;
        return (run % op->n_experts * op->n_sources + run / op->n_experts) * length + row % length;
    }
    /* The last run that starts at or before the row, since any others there are empty. */
    int64_t run = 0;
    for (int64_t end = n_runs; end - run > 1;) {
        int64_t middle = (run + end) / 2;
        if (starts[middle].by_source <= row)
            run = middle;
        else
            end = middle;
    }
    return starts[run].by_expert + row - starts[run].by_source;
}
