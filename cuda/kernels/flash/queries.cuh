/* Flash attention's gradient of q, which each block sums over the keys that its queries see. */
#pragma once

#include "kernels/flash/blocks.cuh"

namespace pt::flash
{

template <typename T> struct queries_shared {
    shared_tile<T::rows, T::width> q;
    shared_tile<T::rows, T::value_width> dout;
    typename query_block<T>::buffer buffers[2];
};

/* Returns dout·out of a query, which the lanes that share its row sum together. */
template <typename T> PT_INLINE float expected_slope(head_view dout, head_view out, int query)
{
    float sum = 0;
    PT_EACH (i, T::value_width / chunk_cols / lanes_per_row) {
        int col = (i * lanes_per_row + thread_index() % lanes_per_row) * chunk_cols;
        chunk left = {}, right = {};
        if (query < out.n_rows && col < out.width) {
            left = *reinterpret_cast<const chunk *>(dout.at(query, col));
            right = *reinterpret_cast<const chunk *>(out.at(query, col));
        }
        pack products = to_fp32(left, T::type) * to_fp32(right, T::type);
        PT_EACH (j, pack_size)
            sum += products.at[j];
    }
    return warp_reduce(sum, plus{}, lanes_per_row);
}

/* Computes dq, and leaves the queries' statistics for the keys' kernel, padded to whole
 * warpgroups. */
template <typename T>
__global__ void __launch_bounds__(T::threads, T::blocks)
    differentiate_queries(const __grid_constant__ problem p)
{
    auto &shared = *reinterpret_cast<queries_shared<T> *>(dynamic_shared);
    query_block<T> block{p};
    tile_rows<T::rows, T::width> q = {shared.q, block.in_block};
    tile_rows<T::rows, T::value_width> dout = {shared.dout, block.in_block};
    float log2_sum[2], expected[2], gain = dropout_gain(p);
    sums<T::width> dq = {};

    auto use = [&](int step) {
        auto &[k, v] = shared.buffers[step % 2];
        /* `slopes` are the gradients of the weights, and then of the scores. */
        sums<T::step> weights, slopes;
        start_dots<T::type>(weights, q, k);
        start_dots<T::type>(slopes, dout, v);
        kept_bits<T::step> kept = block.draw_dropout(step);
        await_products<1>(weights);
        cap_scores<T>(weights, p);
        block.sees.mask(weights, block.first_key(step));
        PT_EACH (i, weights.count)
            weights.at[i] =
                through_cap<T>(power_of_two(p.log2_scale * weights.at[i] - log2_sum[half_of(i)]),
                               weights.at[i], p);
        await_products<0>(slopes);
        if (p.threshold)
            slopes = kept.apply(slopes);
        PT_EACH (i, slopes.count)
            slopes.at[i] = weights.at[i] * (gain * slopes.at[i] - expected[half_of(i)]);
        start_weighted_sums<T::type>(dq, factor_of<T::type>(slopes), k);
        await_products<0>(dq);
    };
    start_tile_copy<T::threads>(shared.q, block.like_q(p.op.q), block.first);
    start_tile_copy<T::threads>(shared.dout, block.like_out(p.op.dout), block.first);
    PT_EACH (half, 2) {
        int query = block.query(half);
        log2_sum[half] = block.log_sum_exp(half) * static_cast<float>(M_LOG2E);
        expected[half] =
            expected_slope<T>(block.like_out(p.op.dout), block.like_out(p.op.out), query);
        if (sum_col(0) == 0 && query / query_stats::count < p.stats_per_head) {
            query_stats &stats =
                p.stats[int64_t{block.at.job} * p.stats_per_head + query / query_stats::count];
            stats.log2_sum[query % stats.count] = log2_sum[half];
            stats.expected[query % stats.count] = expected[half];
            stats.dropout_key[query % stats.count] = block.dropout_keys[half];
        }
    }
    run_double_buffered(
        block.sees.n_steps(), [&](int step) { block.fetch(shared.buffers, step); }, use);
    store_rows<T::type>(block.like_q(p.op.dq), block.first + block.in_block, 0, dq,
                        {p.op.scale, p.op.scale});
}

template <typename T> cudaError_t launch_queries(const queue &q, problem p)
{
    p.n_jobs = p.n_sequences * p.n_heads;
    return launch_blocks<T, queries_shared<T>>(q, differentiate_queries<T>, p, p.n_queries,
                                               p.n_keys, p.group);
}

} // namespace pt::flash
