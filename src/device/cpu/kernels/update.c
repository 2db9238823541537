/* The optimizer's two passes over a shard: the gradient's norm, then the update. */
#include "device/cpu/kernels/functions.h"
#include "device/cpu/kernels/kernels.h"

enum { MOST_PARTS = 256 };

typedef struct {
    pt_matrix x;
    int64_t part_cols;
    double *parts;
} squares_job;

static void square_part(const void *arg, pt_task task)
{
    const squares_job *job = arg;
    span x = TASK_SPAN(job->x, task);
    double sums[LANES] = {0}, total = 0;
    for (int64_t col = 0; col < x.count; col += LANES) {
        float values[LANES];
        store_floats(values, load(x, col));
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += (double)values[lane] * values[lane];
    }
    for (int lane = 0; lane < LANES; lane++)
        total += sums[lane];
    job->parts[task.first / job->part_cols] = total;
}

void KERNEL(sum_squares)(const pt_runner *runner, const pt_op *op)
{
    pt_matrix x = op->sum_squares.x;
    double parts[MOST_PARTS] = {0};
    int64_t part_cols = pt_round_up(pt_max(1, pt_ceil_div(x.cols, MOST_PARTS)), pt_pool_grain(1));
    pt_pool_run(runner->pool, square_part, &(squares_job){x, part_cols, parts}, x.cols, part_cols);
    for (int64_t part = 0; part * part_cols < x.cols; part++)
        *op->sum_squares.sum += parts[part];
}

static void update_elements(const void *job, pt_task task)
{
    const pt_update_op *op = job;
    span master = TASK_SPAN(op->master, task), weight = TASK_SPAN(op->weight, task);
    span grad = TASK_SPAN(op->grad, task), m = TASK_SPAN(op->m, task), v = TASK_SPAN(op->v, task);
    master.dtype = m.dtype = v.dtype = PT_F32; /* Lets the compiler drop the other case. */

    pt_rates rates = op->state->rates;
    bool adam = op->rule == PT_ADAM, decoupled = adam && op->decoupled_decay;
    double decay = rates.weight_decay * op->decay_mult;
    float grad_decay = decoupled ? 0 : (float)decay,
          shrink = decoupled ? (float)(rates.lr * decay) : 0;
    float clip = op->state->clip_factor, epsilon = op->epsilon;
    float beta1 = (float)op->beta1, rest1 = adam ? (float)(1 - op->beta1) : 1;
    float beta2 = (float)op->beta2, rest2 = (float)(1 - op->beta2);
    float step = (float)(adam ? rates.lr / rates.correction1 : rates.lr);
    float unbias2 = adam ? (float)(1 / sqrt(rates.correction2)) : 0;

    for (int64_t col = 0; col < master.count; col += LANES) {
        vec w = load(master, col), g = load(grad, col) * clip + grad_decay * w;
        vec direction = beta1 * load(m, col) + rest1 * g;
        store(m, col, direction);
        if (adam) {
            vec variance = beta2 * load(v, col) + rest2 * g * g;
            store(v, col, variance);
            direction /= vec_sqrt(variance) * unbias2 + epsilon;
        }
        w -= step * direction + shrink * w;
        store(master, col, w);
        store(weight, col, w);
    }
}

void KERNEL(update)(const pt_runner *runner, const pt_op *op)
{
    if (!op->update.state->skipped)
        pt_pool_run(runner->pool, update_elements, &op->update, op->update.master.cols,
                    2 * pt_pool_grain(1));
}
