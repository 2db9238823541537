/* Cross-entropy and its gradient, a block to a row. One pass finds the largest logit and the sum of
 * exponentials together; the second goes backwards, to start with what is surest to be in cache. */
#include <float.h>

#include "kernels/exponential.cuh"
#include "kernels/grid.cuh"
#include "kernels/kernels.h"

namespace pt
{

/* Stands for the logits past a row's end: its exponential is 0, yet it is finite. */
constexpr float lowest = -0x1.fep127f;

/* The packs that a thread loads at a time. */
template <bool Fast> constexpr int batch = Fast ? 4 : 2;

/* A row of logits is whole packs, and a tail of which a thread takes one logit at most. */
struct logit_row {
    span body, tail;
};

template <bool Fast> PT_INLINE logit_row split_row(const pt_matrix &logits, int64_t row)
{
    span whole = row_of<Fast>(logits, row);
    int64_t n_tail = logits.cols % pack_size, n_body = logits.cols - n_tail;
    return {.body = part_of(whole, 0, n_body), .tail = part_of(whole, n_body, n_tail)};
}

PT_INLINE int64_t pack_col(int64_t turn)
{
    return (turn * blockDim.x + threadIdx.x) * pack_size;
}

template <bool Fast> PT_INLINE pt_softmax softmax_of(logit_row row, int n_turns)
{
    bool in_tail = threadIdx.x < row.tail.count;
    float largest = in_tail ? load_one(row.tail, threadIdx.x) : lowest;
    float total = in_tail, poison = largest * 0;
    for (int turn = 0; turn < n_turns; turn += batch<Fast>) {
        pack x[batch<Fast>];
        float before = largest, sum = 0;
        PT_EACH (k, batch<Fast>)
            x[k] = load<Fast>(row.body, pack_col(turn + k), lowest);
        PT_EACH (k, batch<Fast>)
            PT_EACH (i, pack_size) {
                largest = fmaxf(largest, x[k].at[i]);
                poison += x[k].at[i] * 0;
            }
        PT_EACH (k, batch<Fast>)
            PT_EACH (i, pack_size)
                sum += exponential<Fast>(x[k].at[i] - largest);
        total = total * exponential<Fast>(before - largest) + sum;
    }
    float overall = team_reduce(largest, larger{}, -INFINITY);
    return {overall, team_reduce((double)(total * expf(largest - overall) + poison))};
}

template <bool Fast>
PT_INLINE void write_probabilities(logit_row row, int n_turns, float largest, float scale)
{
    for (int turn = n_turns - batch<Fast>; turn >= 0; turn -= batch<Fast>) {
        pack x[batch<Fast>];
        PT_EACH (k, batch<Fast>)
            x[k] = load<Fast>(row.body, pack_col(turn + k));
        PT_EACH (k, batch<Fast>) {
            if (pack_col(turn + k) >= row.body.count)
                continue;
            PT_EACH (i, pack_size)
                x[k].at[i] = exponential<Fast>(x[k].at[i] - largest) * scale;
            store<Fast>(row.body, pack_col(turn + k), x[k]);
        }
    }
    if (threadIdx.x < row.tail.count)
        store_one(row.tail, threadIdx.x,
                  exponential<Fast>(load_one(row.tail, threadIdx.x) - largest) * scale);
}

template <bool Fast> PT_INLINE void write_zeros(logit_row row, int n_turns)
{
    for (int turn = 0; turn < n_turns; turn++)
        store<Fast>(row.body, pack_col(turn), pack{});
    if (threadIdx.x < row.tail.count)
        store_one(row.tail, threadIdx.x, 0);
}

/* How a block covers a row. */
struct row_plan {
    bool fast;
    unsigned threads;
    int n_turns; /* The whole batches of packs that a thread loads. */
};

static row_plan plan_rows(pt_matrix logits)
{
    int64_t n_packs = logits.cols / pack_size;
    bool fast = is_fast(pt_matrix_cols(logits, 0, n_packs * pack_size));
    /* A multiprocessor then holds as many rows as its cache can, and their passes overlap. */
    constexpr int packs_per_thread = 16;
    unsigned threads =
        team_size(pt_max(warp_size, pt_ceil_div(n_packs, packs_per_thread)), most_threads);
    return {.fast = fast,
            .threads = threads,
            .n_turns =
                (int)pt_round_up(pt_ceil_div(n_packs, threads), fast ? batch<true> : batch<false>)};
}

template <bool Fast>
static __global__ void __launch_bounds__(most_threads, 1)
    find_stats(pt_logit_stats_op op, int n_turns)
{
    int64_t index = blockIdx.x;
    pt_softmax s = softmax_of<Fast>(split_row<Fast>(op.logits, index), n_turns);
    if (threadIdx.x > 0)
        return;
    float total = (float)s.total, largest = op.logits.cols ? s.largest : -FLT_MAX;
    op.stats[2 * index] = largest + total * 0; /* A total that is NaN makes the maximum NaN too. */
    op.stats[2 * index + 1] = total;
}

cudaError_t logit_stats(const queue &q, const pt_op &op)
{
    pt_matrix logits = op.logit_stats.logits;
    if (logits.rows == 0)
        return cudaSuccess;
    row_plan plan = plan_rows(logits);
    return launch(q, plan.fast ? find_stats<true> : find_stats<false>, (unsigned)logits.rows,
                  plan.threads, 0, op.logit_stats, plan.n_turns);
}

/* Writes a loss only for the rows whose label lies here. */
template <bool Fast>
static __global__ void __launch_bounds__(most_threads, 1)
    find_losses(pt_cross_entropy_op op, int n_turns, double *losses)
{
    int64_t index = blockIdx.x;
    logit_row row = split_row<Fast>(op.logits, index);
    if (op.labels[index] == PT_MASKED_LABEL) {
        if (op.backward)
            write_zeros<Fast>(row, n_turns);
        return;
    }
    int64_t label = pt_cross_entropy_label_col(&op, index);
    float labelled = label < 0 ? 0 : load_one(row.body, label);
    float weight = op.backward ? *op.weight : 0;
    pt_softmax s =
        op.n_parts ? pt_cross_entropy_combine(&op, index) : softmax_of<Fast>(row, n_turns);
    if (op.backward) {
        __syncthreads(); /* The label's logit has been read. */
        write_probabilities<Fast>(row, n_turns, s.largest, weight / (float)s.total);
        __syncthreads(); /* The label's gradient is written last. */
    }
    if (threadIdx.x > 0 || label < 0)
        return;
    double loss = log(s.total) - ((double)labelled - s.largest);
    losses[index] = loss;
    if (op.backward)
        store_one(row.body, label, weight * expm1f((float)-loss));
}

static __global__ void add_losses(pt_cross_entropy_op op, const double *losses)
{
    double sum = 0, n_targets = 0;
    for (int64_t row = threadIdx.x; row < op.logits.rows; row += block_threads)
        if (pt_cross_entropy_label_col(&op, row) >= 0) {
            sum += losses[row];
            n_targets++;
        }
    sum = team_reduce(sum);
    n_targets = team_reduce(n_targets);
    if (threadIdx.x > 0)
        return;
    op.sums->sum += sum;
    op.sums->n_targets += n_targets;
}

cudaError_t cross_entropy(const queue &q, const pt_op &op)
{
    pt_matrix logits = op.cross_entropy.logits;
    if (logits.rows == 0)
        return cudaSuccess;
    row_plan plan = plan_rows(logits);
    double *losses = (double *)op.workspace;
    PT_RETURN_IF_FAILED(launch(q, plan.fast ? find_losses<true> : find_losses<false>,
                               (unsigned)logits.rows, plan.threads, 0, op.cross_entropy,
                               plan.n_turns, losses));
    return launch(q, add_losses, 1, block_threads, 0, op.cross_entropy, losses);
}

} // namespace pt
