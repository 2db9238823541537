/* Sigmoid gates, with one logit for each element or for each run of them. */
#include "device/cpu/kernels/functions.h"
#include "device/cpu/kernels/kernels.h"

/* Some columns of a row, and their logits: one for each, or one for all. */
typedef struct {
    int64_t first, count;
    int64_t first_logit, n_logits;
} run;

INLINE int64_t count_runs(const pt_gate_op *op)
{
    return op->gate.cols == op->x.cols ? 1 : op->gate.cols;
}

INLINE run run_at(const pt_gate_op *op, int64_t index)
{
    int64_t width = op->x.cols / count_runs(op);
    return (run){.first = index * width,
                 .count = width,
                 .first_logit = index,
                 .n_logits = op->gate.cols / count_runs(op)};
}

static void gate_rows(const void *job, pt_task task)
{
    const pt_gate_op op = *(const pt_gate_op *)job;
    for (int64_t row = task.first; row < task.end; row++)
        for (int64_t i = 0; i < count_runs(&op); i++) {
            run r = run_at(&op, i);
            span y = span_of(op.y, row, r.first, r.count), x = span_of(op.x, row, r.first, r.count);
            span addend = span_of(op.addend, row, r.first, r.count);
            span gate = span_of(op.gate, row, r.first_logit, r.n_logits);
            vec shared = vec_sigmoid(splat(load(gate, 0)[0]));
            for (int64_t col = 0; col < r.count; col += LANES) {
                vec open = r.n_logits == 1 ? shared : vec_sigmoid(load(gate, col));
                store(y, col, load(x, col) * open + load(addend, col));
            }
        }
}

void KERNEL(gate)(const pt_runner *runner, const pt_op *op)
{
    pt_matrix x = op->gate.x;
    pt_pool_run(runner->pool, gate_rows, &op->gate, x.rows, pt_pool_grain(x.cols));
}

INLINE void differentiate_run(const pt_gate_op *op, int64_t row, run r)
{
    span x = span_of(op->x, row, r.first, r.count), dx = span_of(op->dx, row, r.first, r.count);
    span dy = span_of(op->dy, row, r.first, r.count);
    span gate = span_of(op->gate, row, r.first_logit, r.n_logits);
    span dgate = span_of(op->dgate, row, r.first_logit, r.n_logits);
    vec shared = vec_sigmoid(splat(load(gate, 0)[0])), sum = {0};
    for (int64_t col = 0; col < r.count; col += LANES) {
        vec open = r.n_logits == 1 ? shared : vec_sigmoid(load(gate, col));
        vec passed = load(dy, col) * open, term = passed * (1 - open) * load(x, col);
        store(dx, col, passed);
        if (r.n_logits == 1)
            sum += term;
        else
            store(dgate, col, term);
    }
    if (r.n_logits == 1)
        store(dgate, 0, splat(sum_lanes(sum)));
}

static void differentiate_rows(const void *job, pt_task task)
{
    const pt_gate_op op = *(const pt_gate_op *)job;
    for (int64_t row = task.first; row < task.end; row++)
        for (int64_t i = 0; i < count_runs(&op); i++)
            differentiate_run(&op, row, run_at(&op, i));
}

void KERNEL(gate_backward)(const pt_runner *runner, const pt_op *op)
{
    pt_matrix x = op->gate.x;
    pt_pool_run(runner->pool, differentiate_rows, &op->gate, x.rows, pt_pool_grain(x.cols));
}
