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

/* A pt_logit_form, which compiles to nothing unless `Formed`. */
template <bool Fast, bool Formed> struct logit_form {
    float scale, cap, inverse_cap;

    __device__ __forceinline__ explicit logit_form(pt_logit_form form)
        : scale(pt_scale_of(form.scale)), cap(form.cap), inverse_cap(cap == 0 ? 0 : 1 / cap)
    {
    }

    /* What the softmax takes for a stored logit. A cap must not hide one that is infinite. */
    __device__ __forceinline__ float operator()(float x) const
    {
        if (!Formed)
            return x;
        return cap == 0 ? scale * x
                        : cap * hyperbolic_tangent<Fast>(scale * x * inverse_cap) + x * 0;
    }

    /* Carries a gradient from a formed logit back to the stored one. */
    __device__ __forceinline__ float back(float gradient, float formed) const
    {
        return Formed ? gradient * scale * tangent_slope(formed * inverse_cap) : gradient;
    }
};

template <bool Fast, bool Formed>
PT_INLINE pt_softmax softmax_of(logit_row row, int n_turns, logit_form<Fast, Formed> form)
{
    bool in_tail = threadIdx.x < row.tail.count;
    float largest = in_tail ? form(load_one(row.tail, threadIdx.x)) : lowest;
    float total = in_tail, poison = largest * 0;
    for (int turn = 0; turn < n_turns; turn += batch<Fast>) {
        pack x[batch<Fast>];
        float before = largest, sum = 0;
        PT_EACH (k, batch<Fast>)
            x[k] = load<Fast>(row.body, pack_col(turn + k), lowest);
        PT_EACH (k, batch<Fast>)
            PT_EACH (i, pack_size) {
                if (Formed && pack_col(turn + k) < row.body.count)
                    x[k].at[i] = form(x[k].at[i]);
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

template <bool Fast, bool Formed>
PT_INLINE void write_probabilities(logit_row row, int n_turns, logit_form<Fast, Formed> form,
                                   float largest, float scale)
{
    auto gradient = [&](float x) {
        float formed = form(x);
        return form.back(exponential<Fast>(formed - largest) * scale, formed);
    };
    for (int turn = n_turns - batch<Fast>; turn >= 0; turn -= batch<Fast>) {
        pack x[batch<Fast>];
        PT_EACH (k, batch<Fast>)
            x[k] = load<Fast>(row.body, pack_col(turn + k));
        PT_EACH (k, batch<Fast>) {
            if (pack_col(turn + k) >= row.body.count)
                continue;
            PT_EACH (i, pack_size)
                x[k].at[i] = gradient(x[k].at[i]);
            store<Fast>(row.body, pack_col(turn + k), x[k]);
        }
    }
    if (threadIdx.x < row.tail.count)
        store_one(row.tail, threadIdx.x, gradient(load_one(row.tail, threadIdx.x)));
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

template <bool Fast, bool Formed>
static __global__ void __launch_bounds__(most_threads, 1)
    find_stats(pt_logit_stats_op op, int n_turns)
{
    int64_t index = blockIdx.x;
    pt_softmax s =
        softmax_of(split_row<Fast>(op.logits, index), n_turns, logit_form<Fast, Formed>(op.form));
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
    bool formed = !pt_logit_form_is_plain(op.logit_stats.form);
    return launch(q, PT_VARIANT(find_stats, plan.fast, formed), (unsigned)logits.rows, plan.threads,
                  0, op.logit_stats, plan.n_turns);
}

/* Writes a loss only for the rows whose label lies here. */
template <bool Fast, bool Formed>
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
    logit_form<Fast, Formed> form(op.form);
    float labelled = label < 0 ? 0 : form(load_one(row.body, label));
    float weight = op.backward ? pt_cross_entropy_weight(&op, index) : 0;
    pt_softmax s =
        op.n_parts ? pt_cross_entropy_combine(&op, index) : softmax_of(row, n_turns, form);
    if (op.backward) {
        __syncthreads(); /* The label's logit has been read. */
        write_probabilities(row, n_turns, form, s.largest, weight / (float)s.total);
        __syncthreads(); /* The label's gradient is written last. */
    }
    if (threadIdx.x > 0 || label < 0)
        return;
    double loss = log(s.total) - ((double)labelled - s.largest);
    losses[index] = loss;
    if (op.backward)
        store_one(row.body, label, form.back(weight * expm1f((float)-loss), labelled));
}

static __global__ void add_losses(pt_cross_entropy_op op, const double *losses)
{
    double sum = 0, n_targets = 0;
    for (int64_t row = threadIdx.x; row < op.logits.rows; row += block_threads) {
        bool is_here = pt_cross_entropy_label_col(&op, row) >= 0;
        double loss = is_here ? losses[row] : 0;
        sum += loss;
        n_targets += is_here;
        if (op.log_probs.rows)
            ((float *)op.log_probs.data)[row] = (float)-loss;
    }
    sum = team_reduce(sum);
    n_targets = team_reduce(n_targets);
    if (threadIdx.x > 0 || !op.sums)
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
    bool formed = !pt_logit_form_is_plain(op.cross_entropy.form);
    PT_RETURN_IF_FAILED(launch(q, PT_VARIANT(find_losses, plan.fast, formed), (unsigned)logits.rows,
                               plan.threads, 0, op.cross_entropy, plan.n_turns, losses));
    return launch(q, add_losses, 1, block_threads, 0, op.cross_entropy, losses);
}

} // namespace pt
