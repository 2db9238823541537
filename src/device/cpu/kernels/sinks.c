/* Attention sinks, as a correction to what attention has written. */
#include "device/cpu/kernels/kernels.h"

static span head_of(const pt_sinks_op *op, pt_matrix m, int64_t row, int64_t head)
{
    return span_of(m, row, head * op->value_width, op->value_width);
}

static void correct_rows(const void *job, pt_task task)
{
    const pt_sinks_op op = *(const pt_sinks_op *)job;
    for (int64_t row = task.first; row < task.end; row++)
        for (int64_t head = 0; head < pt_sinks_n_heads(&op); head++) {
            float *log_sum_exp = pt_sinks_log_sum_exp(&op, row, head);
            pt_sunk_softmax joined = pt_sinks_join(*log_sum_exp, pt_sinks_logit(&op, head));
            *log_sum_exp = joined.log_sum_exp;
            span out = head_of(&op, op.out, row, head);
            for (int64_t col = 0; col < out.count; col += LANES)
                store(out, col, load(out, col) * joined.keys_share);
        }
}

void KERNEL(sinks)(const pt_runner *runner, const pt_op *op)
{
    pt_matrix out = op->sinks.out;
    pt_pool_run(runner->pool, correct_rows, &op->sinks, out.rows, pt_pool_grain(out.cols));
}

/* Leaves each query's term of dsinks in the workspace, as [head][row]. */
static void differentiate_rows(const void *job, pt_task task)
{
    const pt_sinks_op op = ((const pt_op *)job)->sinks;
    float *terms = ((const pt_op *)job)->workspace;
    for (int64_t row = task.first; row < task.end; row++)
        for (int64_t head = 0; head < pt_sinks_n_heads(&op); head++) {
            span out = head_of(&op, op.out, row, head), dout = head_of(&op, op.dout, row, head);
            vec dot = {0};
            for (int64_t col = 0; col < out.count; col += LANES)
                dot += load(out, col) * load(dout, col);
            float share = expf(pt_sinks_logit(&op, head) - *pt_sinks_log_sum_exp(&op, row, head));
            terms[head * op.out.rows + row] = -share * sum_lanes(dot);
        }
}

void KERNEL(sinks_backward)(const pt_runner *runner, const pt_op *op)
{
    pt_matrix out = op->sinks.out, dsinks = op->sinks.dsinks;
    pt_pool_run(runner->pool, differentiate_rows, op, out.rows, pt_pool_grain(out.cols));
    const float *terms = op->workspace;
    for (int64_t head = 0; head < dsinks.cols; head++) {
        double sum = pt_dtype_load(dsinks.dtype, dsinks.data, head);
        for (int64_t row = 0; row < out.rows; row++)
            sum += terms[head * out.rows + row];
        pt_dtype_store(dsinks.dtype, dsinks.data, head, sum);
    }
}
