/* The gated RMSNorm. A member takes a run of columns through a block of rows. See team.h for what
 * must precede this. */
#pragma once

#include "device/recurrent/vectors.h"

typedef struct {
    pt_gated_norm_op op;
    pt_matrix partials;
    int64_t n_runs;
} gated_norm_job;

/* One row of a run. */
typedef struct {
    span x, gate, gain;
} gated_run;

INLINE gated_run gated_run_at(const pt_gated_norm_op *op, int64_t row, int64_t first_col)
{
    gated_run run = {
        .x = span_of(op->x, row, first_col, op->width),
        .gate = span_of(op->gate, row, first_col, op->width),
        .gain = span_of(op->gain, 0, op->gain.cols == op->width ? 0 : first_col, op->width)};
    return run;
}

INLINE float inverse_rms(const pt_gated_norm_op *op, vec squares)
{
    return 1 / sqrtf(sum_lanes(squares) / (float)op->width + op->epsilon);
}

/* Whichever comes first, y = x·SiLU(gate)·gain·scale. They differ in what the scale measures. */
INLINE void normalise_run(const pt_gated_norm_op *op, int64_t row, int64_t first_col)
{
    gated_run run = gated_run_at(op, row, first_col);
    vec squares = splat(0);
    for (int64_t col = 0; col < op->width; col += LANES) {
        prefetch(run.x, col);
        prefetch(run.gate, col);
        vec measured = load(run.x, col);
        if (op->gate_first)
            measured *= silu(load(run.gate, col));
        squares += measured * measured;
    }
    float scale = inverse_rms(op, squares);
    span y = span_of(op->y, row, first_col, op->width);
    for (int64_t col = 0; col < op->width; col += LANES) {
        prefetch(y, col);
        store(y, col,
              load(run.x, col) * scale * silu(load(run.gate, col)) *
                  (op->gain_offset + load(run.gain, col)));
    }
}

/* An item is a run of a block. */
INLINE void gated_norm_item(const gated_norm_job *job, int64_t item)
{
    const pt_gated_norm_op *op = &job->op;
    int64_t first = item / job->n_runs * PT_GATED_NORM_ROWS, col = item % job->n_runs * op->width;
    for (int64_t row = first; row < pt_min(first + PT_GATED_NORM_ROWS, op->x.rows); row++)
        normalise_run(op, row, col);
}

INLINE void differentiate_run(const pt_gated_norm_op *op, int64_t row, int64_t first_col,
                              span dgain)
{
    gated_run run = gated_run_at(op, row, first_col);
    span dy = span_of(op->dy, row, first_col, op->width);
    vec squares = splat(0), dscale = splat(0);
    for (int64_t col = 0; col < op->width; col += LANES) {
        prefetch(run.x, col);
        prefetch(run.gate, col);
        prefetch(dy, col);
        vec x = load(run.x, col), gated = x * silu(load(run.gate, col));
        squares += op->gate_first ? gated * gated : x * x;
        dscale += load(dy, col) * (op->gain_offset + load(run.gain, col)) * gated;
    }
    float scale = inverse_rms(op, squares);
    /* Through the scale, what it measures has this gradient for each unit of its normal form. */
    float pull = -sum_lanes(dscale) * scale * scale / (float)op->width;

    span dx = span_of(op->dx, row, first_col, op->width);
    span dgate = span_of(op->dgate, row, first_col, op->width);
    for (int64_t col = 0; col < op->width; col += LANES) {
        vec x = load(run.x, col), gate = load(run.gate, col), gradient = load(dy, col);
        vec sigmoid = vec_sigmoid(gate), unit = x * scale * gate * sigmoid;
        vec dgated = gradient * (op->gain_offset + load(run.gain, col)) * scale, direct = splat(0);
        if (op->gate_first)
            dgated += pull * unit;
        else
            direct = pull * (x * scale);
        prefetch(dx, col);
        prefetch(dgate, col);
        add_to(dgain, col, gradient * unit);
        store(dx, col, dgated * gate * sigmoid + direct);
        store(dgate, col, dgated * x * silu_slope(gate, sigmoid));
    }
}

INLINE void gated_norm_backward_item(const gated_norm_job *job, int64_t item)
{
    const pt_gated_norm_op *op = &job->op;
    int64_t block = item / job->n_runs, first_col = item % job->n_runs * op->width;
    span dgain = span_of(job->partials, block, first_col, op->width);
    for (int64_t col = 0; col < op->width; col += LANES)
        store(dgain, col, splat(0));
    int64_t first = block * PT_GATED_NORM_ROWS;
    for (int64_t row = first; row < pt_min(first + PT_GATED_NORM_ROWS, op->x.rows); row++)
        differentiate_run(op, row, first_col, dgain);
}

/* Leaves the sum over the blocks in the first. An item is a strip of x. */
INLINE void sum_gain_blocks(const gated_norm_job *job, int64_t item)
{
    store(row_of(job->partials, 0), item * LANES, sum_down(job->partials, item * LANES));
}

/* Adds up the runs that share a gain. An item is a strip of the gain. */
INLINE void add_gain_gradients(const gated_norm_job *job, int64_t item)
{
    pt_matrix dgain = job->op.dgain;
    pt_matrix runs =
        pt_matrix_of(job->partials.data, PT_F32, job->partials.cols / dgain.cols, dgain.cols);
    add_to(row_of(dgain, 0), item * LANES, sum_down(runs, item * LANES));
}

static inline gated_norm_job gated_norm_job_of(const pt_op *op)
{
    gated_norm_job job = {.op = op->gated_norm,
                          .partials = pt_gated_norm_partials(&op->gated_norm, op->workspace),
                          .n_runs = op->gated_norm.x.cols / op->gated_norm.width};
    return job;
}

static inline int64_t count_gated_norm_items(const gated_norm_job *job)
{
    return pt_ceil_div(job->op.x.rows, PT_GATED_NORM_ROWS) * job->n_runs;
}
