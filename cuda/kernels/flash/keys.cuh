/* Flash attention's gradients of k and v, which each block sums over the queries that see its keys.
 * Here a warpgroup's rows are keys, and its columns queries. */
#pragma once

#include "kernels/flash/blocks.cuh"

namespace pt::flash
{

template <typename T> struct keys_shared {
    shared_tile<T::rows, T::width> k;
    shared_tile<T::rows, T::value_width> v;
    shared_tile<T::step, T::width> q[2];
    shared_tile<T::step, T::value_width> dout[2];
    query_stats stats[2][T::step / query_stats::count];

    static_assert(T::step <= warpgroup_rows, "the statistics are padded no further");
};

/* The gradients of the widest heads do not fit in registers, so each half gets its own blocks. */
template <typename T> constexpr int n_slices = T::value_width > 128 ? 2 : 1;

struct queries_seeing {
    const problem &p;
    int sequence;

    __device__ __forceinline__ run operator()(int key) const
    {
        return {.first = max(key - (p.n_keys - p.n_queries), 0),
                .last = p.last_queries ? p.last_queries[int64_t{sequence} * p.n_keys + key]
                                       : p.n_queries - 1};
    }
};

/* Walks a block's steps: each run of queries under each of its heads. */
template <typename T> struct query_cursor {
    int first, head = 0;

    __device__ __forceinline__ void advance(int n_heads)
    {
        if (++head == n_heads) {
            head = 0;
            first += T::step;
        }
    }
};

/* A block whose rows are keys. It takes `n_heads` of the query heads that they serve. */
template <typename T> struct key_block {
    const problem &p;
    place at = place_of_block(p);
    int slice = at.job % n_slices<T>, n_heads = p.group / p.n_splits;
    int first_head = at.job / n_slices<T> * n_heads % p.n_heads;
    int sequence = at.job / n_slices<T> * n_heads / p.n_heads, kv_head = first_head / p.group;
    int first = at.turn * T::rows, in_block = first_row_of_warpgroup();
    visibility<T> sees{first, in_block, p.n_keys, queries_seeing{.p = p, .sequence = sequence}};
    head_view q = view_of(p.op.q, p.n_queries, p.op.head_width, sequence, first_head);
    head_view dout = view_of(p.op.dout, p.n_queries, p.op.value_width, sequence, first_head);
    const query_stats *stats =
        p.stats + (int64_t{sequence} * p.n_heads + first_head) * p.stats_per_head;
    query_cursor<T> fetched = {sees.block.first};

    /* Returns this block's head of k, v or their gradients. */
    __device__ __forceinline__ head_view view(const pt_matrix &m, int64_t width) const
    {
        return view_of(m, p.n_keys, width, sequence, kv_head);
    }

    __device__ __forceinline__ void fetch(keys_shared<T> &to, int buffer)
    {
        start_tile_copy<T::threads>(to.q[buffer], q.later_head(fetched.head), fetched.first);
        start_tile_copy<T::threads>(to.dout[buffer], dout.later_head(fetched.head), fetched.first);
        int offset = fetched.head * p.stats_per_head + fetched.first / query_stats::count;
        if (thread_index() * sizeof(chunk) < sizeof to.stats[buffer])
            start_copy(reinterpret_cast<chunk *>(to.stats[buffer])[thread_index()],
                       reinterpret_cast<const chunk *>(stats + offset) + thread_index(), true);
        fetched.advance(n_heads);
    }

    /* Writes dk or dv, or else this block's term of it, from column `partial_col` of the partials.
     */
    template <int Cols>
    __device__ __forceinline__ void store(const pt_matrix &m, int64_t width, int64_t partial_col,
                                          const sums<Cols> &x, float gain) const
    {
        if (p.n_splits == 1)
            return store_rows<T::type>(view(m, width), first + in_block, slice * Cols, x,
                                       {gain, gain});
        int64_t split = first_head % p.group / n_heads, stride = p.op.k.cols + p.op.v.cols;
        float *head = p.partials + (split * p.n_sequences + sequence) * p.n_keys * stride +
                      partial_col + kv_head * width;
        PT_EACH (pair, x.count / 2) {
            int i = 2 * pair, key = first + in_block + sum_row(half_of(i));
            int col = slice * Cols + sum_col(i);
            if (key < p.n_keys && col < width)
                *reinterpret_cast<float2 *>(head + key * stride + col) = {gain * x.at[i],
                                                                          gain * x.at[i + 1]};
        }
    }
};

template <typename T>
__global__ void __launch_bounds__(T::threads, T::blocks)
    differentiate_keys(const __grid_constant__ problem p)
{
    constexpr int dk_cols = T::width / n_slices<T>, dv_cols = T::value_width / n_slices<T>;
    auto &shared = *reinterpret_cast<keys_shared<T> *>(dynamic_shared);
    key_block<T> block{p};
    tile_rows<T::rows, T::width> k = {shared.k, block.in_block};
    tile_rows<T::rows, T::value_width> v = {shared.v, block.in_block};
    sums<dk_cols> dk = {};
    sums<dv_cols> dv = {};
    query_cursor<T> used = block.fetched;
    float gain = dropout_gain(p);

    auto use = [&](int step) {
        int buffer = step % 2, first_query = used.first;
        used.advance(block.n_heads);
        /* Where the query of this thread's score `i` has its statistics. */
        auto stats = [&](int i) {
            return &shared.stats[buffer][col_offset(i) / query_stats::count];
        };
        auto slot = [&](int i) { return sum_col(0) + col_offset(i) % query_stats::count; };

        /* `slopes` are the gradients of the weights, and then of the scores. */
        sums<T::step> weights, slopes;
        start_dots<T::type>(weights, k, shared.q[buffer]);
        start_dots<T::type>(slopes, v, shared.dout[buffer]);
        kept_bits<T::step> kept;
        if (p.threshold)
            kept.draw(
                p.threshold, [&](int i) { return stats(i)->dropout_key[slot(i)]; },
                [&](int i) {
                    return block.first + block.in_block + sum_row(half_of(i)) -
                           mask_origin<T>(p, block.sequence, first_query + sum_col(i));
                });

        await_products<1>(weights);
        cap_scores<T>(weights, p);
        block.sees.mask(weights, first_query);
        /* dv takes the plain weights and dk those through the cap. There are registers for both
         * only if each plain one is rounded at once, so with extras no branch comes between. */
        sums<T::step> plain;
        PT_EACH (i, weights.count) {
            plain.at[i] = power_of_two(p.log2_scale * weights.at[i] - stats(i)->log2_sum[slot(i)]);
            weights.at[i] = through_cap<T>(plain.at[i], weights.at[i], p);
        }
        if (T::extras && !p.threshold)
            kept.word = ~0U;
        start_weighted_sums<T::type>(dv,
                                     T::extras || p.threshold
                                         ? factor_of<T::type>(kept.apply(plain))
                                         : factor_of<T::type>(plain),
                                     shared.dout[buffer], block.slice * dv_cols / panel_cols);

        await_products<1>(slopes);
        if (p.threshold)
            slopes = kept.apply(slopes);
        PT_EACH (i, slopes.count)
            slopes.at[i] = weights.at[i] * (gain * slopes.at[i] - stats(i)->expected[slot(i)]);
        start_weighted_sums<T::type>(dk, factor_of<T::type>(slopes), shared.q[buffer],
                                     block.slice * dk_cols / panel_cols);
        await_products<0>(dv, dk);
    };
    start_tile_copy<T::threads>(shared.k, block.view(p.op.k, p.op.head_width), block.first);
    start_tile_copy<T::threads>(shared.v, block.view(p.op.v, p.op.value_width), block.first);
    run_double_buffered(
        block.sees.n_steps() * block.n_heads, [&](int step) { block.fetch(shared, step % 2); },
        use);
    block.store(p.op.dk, p.op.head_width, 0, dk, p.op.scale);
    block.store(p.op.dv, p.op.value_width, p.op.k.cols, dv, gain);
}

template <typename T> cudaError_t launch_keys(const queue &q, problem p)
{
    p.n_jobs = p.n_sequences * (p.n_heads / p.group) * p.n_splits * n_slices<T>;
    /* A job's blocks read the same queries at about the same time, however many heads it has. */
    return launch_blocks<T, keys_shared<T>>(q, differentiate_keys<T>, p, p.n_keys, p.n_queries,
                                            n_slices<T>);
}

} // namespace pt::flash
