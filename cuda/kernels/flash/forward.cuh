/* Flash attention's forward pass: a running softmax over the keys that each query sees. */
#pragma once

#include "kernels/flash/blocks.cuh"

namespace pt::flash
{

template <typename T> struct forward_shared {
    shared_tile<T::rows, T::width> q;
    typename query_block<T>::buffer buffers[2];
};

/* The online softmax of a thread's two queries. Scores are scaled, and in base 2. */
struct running_softmax {
    /* The maximum starts finite, so that a query which sees nothing of a step gives it weights of 0
     * and not NaN. */
    float largest[2] = {-FLT_MAX, -FLT_MAX};
    float total[2] = {}; /* The sums cover this thread's columns alone. */

    /* Turns scores into weights, and rescales what was summed under a smaller maximum. fmaxf()
     * passes over a NaN, which then reaches the sums through its own exponential. */
    template <int Keys, int Cols>
    __device__ __forceinline__ void weigh(sums<Keys> &scores, float scale, sums<Cols> &out)
    {
        float peak[2] = {-INFINITY, -INFINITY}, shrink[2];
        PT_EACH (i, scores.count)
            peak[half_of(i)] = fmaxf(peak[half_of(i)], scores.at[i]);
        PT_EACH (half, 2) {
            float raised =
                fmaxf(largest[half], scale * warp_reduce(peak[half], larger{}, lanes_per_row));
            shrink[half] = power_of_two(largest[half] - raised);
            largest[half] = raised;
            total[half] *= shrink[half];
        }
        PT_EACH (i, scores.count) {
            scores.at[i] = power_of_two(scale * scores.at[i] - largest[half_of(i)]);
            total[half_of(i)] += scores.at[i];
        }
        PT_EACH (i, out.count)
            out.at[i] *= shrink[half_of(i)];
    }
};

template <typename T>
__global__ void __launch_bounds__(T::threads, T::blocks) attend(const __grid_constant__ problem p)
{
    auto &shared = *reinterpret_cast<forward_shared<T> *>(dynamic_shared);
    query_block<T> block{p};
    tile_rows<T::rows, T::width> q = {shared.q, block.in_block};
    running_softmax softmax;
    sums<T::value_width> out = {};

    auto use = [&](int step) {
        auto &[k, v] = shared.buffers[step % 2];
        if (block.sees.skips(block.first_key(step)))
            return;
        sums<T::step> scores;
        start_dots<T::type>(scores, q, k);
        kept_bits<T::step> kept = block.draw_dropout(step);
        await_products<0>(scores);
        cap_scores<T>(scores, p);
        block.sees.mask(scores, block.first_key(step));
        softmax.weigh(scores, p.log2_scale, out);
        if (p.threshold)
            scores = kept.apply(scores);
        start_weighted_sums<T::type>(out, factor_of<T::type>(scores), v);
        await_products<0>(out);
    };
    start_tile_copy<T::threads>(shared.q, block.like_q(p.op.q), block.first);
    run_double_buffered(
        block.sees.n_steps(), [&](int step) { block.fetch(shared.buffers, step); }, use);

    float gains[2];
    PT_EACH (half, 2) {
        float total = warp_reduce(softmax.total[half], plus{}, lanes_per_row);
        gains[half] = dropout_gain(p) / total;
        if (sum_col(0) == 0 && block.query(half) < p.n_queries)
            block.log_sum_exp(half) =
                softmax.largest[half] * static_cast<float>(M_LN2) + logf(total);
    }
    store_rows<T::type>(block.like_out(p.op.out), block.first + block.in_block, 0, out, gains);
}

template <typename T> cudaError_t launch_forward(const queue &q, problem p)
{
    p.n_jobs = p.n_sequences * p.n_heads;
    return launch_blocks<T, forward_shared<T>>(q, attend<T>, p, p.n_queries, p.n_keys, p.group);
}

} // namespace pt::flash
