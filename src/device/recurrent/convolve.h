/* The causal convolution. A member walks down a strip of LANES channels through a block of rows,
 * with the last few tokens in registers. See team.h for what must precede this. */
#pragma once

#include "device/recurrent/vectors.h"

typedef struct {
    pt_convolve_op op;
    pt_matrix partials;
    int64_t n_strips;
} convolve_job;

/* Every released model has this many taps. Fewer are padded to it, and more to PT_MOST_TAPS. */
enum { USUAL_TAPS = 4 };

typedef struct {
    vec taps[PT_MOST_TAPS], bias;
    vec x[PT_MOST_TAPS];   /* The newest is last, and those of earlier documents are 0. */
    int64_t col, position; /* The position in its sequence of the next row. */
    int n_seen;            /* The tokens of this document that the window has taken. */
} window;

/* Opens a window of `size` tokens whose next row is `row`. */
INLINE void open_window(window *w, int size, const pt_convolve_op *op, int64_t row, int64_t col)
{
    int padding = size - (int)op->taps.cols;
    UNROLLED
    for (int i = 0; i < size; i++) {
        w->taps[i] = i < padding ? splat(0) : load_down(op->taps, col, i - padding);
        w->x[i] = splat(0);
    }
    w->bias = load(row_of(op->bias, 0), col);
    w->col = col;
    w->position = row % op->sequences.length;
    w->n_seen = 0;
}

/* Takes in the next row, and returns its value before SiLU. */
INLINE vec slide(window *w, int size, const pt_convolve_op *op, int64_t row)
{
    const pt_sequences *sequences = &op->sequences;
    bool starts = w->position == (sequences->has_documents ? sequences->document_starts[row] : 0);
    w->position = w->position + 1 < sequences->length ? w->position + 1 : 0;
    w->n_seen = starts ? 1 : w->n_seen + 1;
    prefetch(row_of(op->x, row), w->col);
    vec newest = load(row_of(op->x, row), w->col), sum = w->bias;
    UNROLLED
    for (int i = 0; i < size; i++) {
        w->x[i] = i == size - 1 ? newest : starts ? splat(0) : w->x[i + 1];
        sum += w->taps[i] * w->x[i];
    }
    return sum;
}

INLINE void convolve_strip(int size, const pt_convolve_op *op, int64_t block, int64_t col)
{
    int64_t first = block * PT_CONVOLVE_ROWS, end = pt_min(first + PT_CONVOLVE_ROWS, op->x.rows);
    int64_t row = pt_max(first - size + 1, 0);
    window w;
    open_window(&w, size, op, row, col);
    for (; row < end; row++) {
        vec sum = slide(&w, size, op, row);
        prefetch(row_of(op->y, row), col);
        if (row >= first)
            store(row_of(op->y, row), col, silu(sum));
    }
}

/* An item is a strip of a block. */
INLINE void convolve_item(const convolve_job *job, int64_t item)
{
    int64_t block = item / job->n_strips, col = item % job->n_strips * LANES;
    if (job->op.taps.cols <= USUAL_TAPS)
        convolve_strip(USUAL_TAPS, &job->op, block, col);
    else
        convolve_strip(PT_MOST_TAPS, &job->op, block, col);
}

/* Tap number taps.cols is the bias. */
INLINE pt_matrix partials_of_tap(const convolve_job *job, int64_t tap)
{
    return pt_matrix_cols(job->partials, tap * job->op.x.cols, job->op.x.cols);
}

/* A row's dx is complete when the row leaves the window, so the walk runs past the block's end. */
INLINE void differentiate_strip(int size, const convolve_job *job, int64_t block, int64_t col)
{
    const pt_convolve_op *op = &job->op;
    int64_t first = block * PT_CONVOLVE_ROWS, end = pt_min(first + PT_CONVOLVE_ROWS, op->x.rows);
    int64_t row = pt_max(first - size + 1, 0);
    window w;
    open_window(&w, size, op, row, col);
    vec dx[PT_MOST_TAPS], dtaps[PT_MOST_TAPS], dbias = splat(0);
    UNROLLED
    for (int i = 0; i < size; i++)
        dx[i] = dtaps[i] = splat(0);

    for (; row < end + size - 1; row++) {
        vec dsum = splat(0);
        if (row < op->x.rows) {
            vec sum = slide(&w, size, op, row);
            prefetch(row_of(op->dy, row), col);
            prefetch(row_of(op->dx, row), col);
            dsum = load(row_of(op->dy, row), col) * silu_slope(sum, vec_sigmoid(sum));
        }
        UNROLLED
        for (int i = 0; i < size; i++) {
            dx[i] = i == size - 1 ? splat(0) : dx[i + 1];
            if (size - i <= w.n_seen)
                dx[i] += w.taps[i] * dsum;
        }
        if (row - size + 1 >= first)
            store(row_of(op->dx, row - size + 1), col, dx[0]);
        if (row < first || row >= end)
            continue;
        dbias += dsum;
        UNROLLED
        for (int i = 0; i < size; i++)
            dtaps[i] += w.x[i] * dsum;
    }

    int padding = size - (int)op->taps.cols;
    UNROLLED
    for (int i = 0; i < size; i++)
        if (i >= padding)
            store(row_of(partials_of_tap(job, i - padding), block), col, dtaps[i]);
    store(row_of(partials_of_tap(job, op->taps.cols), block), col, dbias);
}

INLINE void convolve_backward_item(const convolve_job *job, int64_t item)
{
    int64_t block = item / job->n_strips, col = item % job->n_strips * LANES;
    if (job->op.taps.cols <= USUAL_TAPS)
        differentiate_strip(USUAL_TAPS, job, block, col);
    else
        differentiate_strip(PT_MOST_TAPS, job, block, col);
}

/* An item is a strip. */
INLINE void add_tap_gradients(const convolve_job *job, int64_t item)
{
    const pt_convolve_op *op = &job->op;
    int64_t col = item * LANES;
    for (int64_t tap = 0; tap < op->dtaps.cols; tap++)
        store_down(op->dtaps, col, tap,
                   load_down(op->dtaps, col, tap) + sum_down(partials_of_tap(job, tap), col));
    add_to(row_of(op->dbias, 0), col, sum_down(partials_of_tap(job, op->taps.cols), col));
}

static inline convolve_job convolve_job_of(const pt_op *op)
{
    convolve_job job = {.op = op->convolve,
                        .partials = pt_convolve_partials(&op->convolve, op->workspace),
                        .n_strips = pt_ceil_div(op->convolve.x.cols, LANES)};
    return job;
}

static inline int64_t count_convolve_items(const convolve_job *job)
{
    return pt_ceil_div(job->op.x.rows, PT_CONVOLVE_ROWS) * job->n_strips;
}
