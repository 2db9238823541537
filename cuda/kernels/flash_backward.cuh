/* Flash attention's backward pass. One kernel sums dq over the keys, and another dk and dv over the
 * queries. Both find the weights again, which costs two products more than a single kernel would,
 * but needs no atomics: every sum has a fixed order, in memory that is linear in the length. */
#pragma once

#include "kernels/flash_blocks.cuh"

namespace pt::flash
{

template <typename T> struct queries_shared {
    shared_tile<T::rows, T::width> q;
    shared_tile<T::rows, T::value_width> dout;
    typename query_block<T>::stage stages[T::stages];
};

/* dout·out of a query, by the lanes that share its row. */
template <typename T> PT_INLINE float expected_slope(head_view dout, head_view out, int query)
{
    float sum = 0;
    PT_EACH (i, T::value_width / chunk_cols / lanes_per_row) {
        int col = (i * lanes_per_row + threadIdx.x % lanes_per_row) * chunk_cols;
        chunk left = {}, right = {};
        if (query < out.n_rows && col < out.width) {
            left = *reinterpret_cast<const chunk *>(dout.at(query, col));
            right = *reinterpret_cast<const chunk *>(out.at(query, col));
        }
        pack products = widen(left, T::type) * widen(right, T::type);
        PT_EACH (j, pack_size)
            sum += products.at[j];
    }
    return warp_reduce(sum, plus{}, lanes_per_row);
}

template <typename T>
__global__ void __launch_bounds__(T::threads, T::blocks)
    differentiate_queries(const __grid_constant__ problem p)
{
    auto &shared = *reinterpret_cast<queries_shared<T> *>(dynamic_shared);
    query_block<T> block{p};
    own_rows<T, T::width> q;
    own_rows<T, T::value_width> dout;
    float log2_sum[2], expected[2], gain = dropout_gain(p);
    sums<T::width> dq = {};
    int next_key = block.sees.block.first;

    auto begin = [&] {
        q.take(shared.q, block.in_block);
        dout.take(shared.dout, block.in_block);
        begin_products(dq);
    };
    auto step = [&](int stage) {
        int first_key = next_key;
        next_key += T::step;
        if (block.sees.skips(first_key))
            return await_products<0>();
        sums<T::step> weights, slopes;
        start_dots<T::type>(weights, q.left, shared.stages[stage].k);
        start_dots<T::type>(slopes, dout.left, shared.stages[stage].v);
        kept_bits<T::step> kept = block.draw_dropout(first_key);
        await_products<1>(weights);
        block.sees.mask(weights, first_key);
        PT_EACH (i, weights.count)
            weights.at[i] = power_of_two(p.log2_scale * weights.at[i] - log2_sum[half_of(i)]);
        await_products<0>(slopes);
        if (p.threshold)
            PT_EACH (i, slopes.count)
                slopes.at[i] = kept.apply(i, slopes.at[i]);
        PT_EACH (i, slopes.count)
            slopes.at[i] = weights.at[i] * (gain * slopes.at[i] - expected[half_of(i)]);
        start_weighted_sums<T::type>(dq, factor_of<T::type>(slopes), shared.stages[stage].k);
        if (!T::lag)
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
    run_pipeline<T::stages, T::lag>(
        block.sees.n_steps(), [&](int stage) { block.fetch(shared.stages[stage]); }, begin, step);
    await_products<0>(dq);
    store_rows<T::type>(block.like_q(p.op.dq), block.first + block.in_block, 0, dq,
                        {p.op.scale, p.op.scale});
}

template <typename T> cudaError_t launch_queries(const queue &q, problem p)
{
    p.n_jobs = p.n_sequences * p.n_heads;
    return launch_blocks<T, queries_shared<T>>(q, differentiate_queries<T>, p, p.n_queries,
                                               p.n_keys, p.group);
}

template <typename T> struct keys_shared {
    shared_tile<T::rows, T::width> k;
    shared_tile<T::rows, T::value_width> v;
    shared_tile<T::step, T::width> q[T::stages];
    shared_tile<T::step, T::value_width> dout[T::stages];
    query_stats stats[T::stages][T::step / query_stats::count];
};

/* The gradients of the widest heads do not fit in registers, so each half gets its own blocks. */
template <typename T> constexpr int n_slices = T::value_width > 128 ? 2 : 1;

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

/* Writes one block's term of dk or dv in fp32. `to` is at the head's first column of key 0. */
template <int Cols>
PT_INLINE void store_partial(const problem &p, float *to, int first_key, int first_col,
                             int64_t width, const sums<Cols> &x, float gain)
{
    PT_EACH (pair, x.count / 2) {
        int i = 2 * pair, key = first_key + sum_row(half_of(i)), col = first_col + sum_col(i);
        if (key < p.n_keys && col < width)
            *reinterpret_cast<float2 *>(to + key * (p.op.k.cols + p.op.v.cols) + col) = {
                gain * x.at[i], gain * x.at[i + 1]};
    }
}

/* Here a warpgroup's rows are keys, and its columns queries. */
template <typename T>
__global__ void __launch_bounds__(T::threads, T::blocks)
    differentiate_keys(const __grid_constant__ problem p)
{
    constexpr int dk_cols = T::width / n_slices<T>, dv_cols = T::value_width / n_slices<T>;
    auto &shared = *reinterpret_cast<keys_shared<T> *>(dynamic_shared);
    place at = place_of_block(p);
    int slice = at.job % n_slices<T>, n_heads = p.group / p.n_splits;
    int first_head = at.job / n_slices<T> * n_heads % p.n_heads;
    int sequence = at.job / n_slices<T> * n_heads / p.n_heads, kv_head = first_head / p.group;
    int first_key = at.turn * T::rows, in_block = first_row_of_warpgroup();
    visibility<T> sees{first_key, in_block, p.n_keys, queries_seeing{p, sequence}};
    own_rows<T, T::width> k;
    own_rows<T, T::value_width> v;
    sums<dk_cols> dk = {};
    sums<dv_cols> dv = {};
    query_cursor<T> fetched = {sees.block.first}, used = fetched;
    float gain = dropout_gain(p);
    head_view first_q = view_of(p.op.q, p.n_queries, p.op.head_width, sequence, first_head);
    head_view first_dout = view_of(p.op.dout, p.n_queries, p.op.value_width, sequence, first_head);
    const query_stats *first_stats =
        p.stats + (int64_t{sequence} * p.n_heads + first_head) * p.stats_per_head;

    auto fetch = [&](int stage) {
        head_view q = first_q, dout = first_dout;
        q.data += fetched.head * q.width;
        dout.data += fetched.head * dout.width;
        start_tile_copy<T::threads>(shared.q[stage], q, fetched.first);
        start_tile_copy<T::threads>(shared.dout[stage], dout, fetched.first);
        const query_stats *stats =
            first_stats + (fetched.head * p.stats_per_head + fetched.first / query_stats::count);
        if (threadIdx.x * sizeof(chunk) < sizeof shared.stats[0])
            start_copy(reinterpret_cast<chunk *>(shared.stats[stage])[threadIdx.x],
                       reinterpret_cast<const chunk *>(stats) + threadIdx.x, true);
        fetched.advance(n_heads);
    };
    auto begin = [&] {
        k.take(shared.k, in_block);
        v.take(shared.v, in_block);
        begin_products(dk);
        begin_products(dv);
    };
    auto step = [&](int stage) {
        int first_query = used.first;
        used.advance(n_heads);
        if (sees.skips(first_query))
            return await_products<0>();
        auto stats = [&](int i) -> const query_stats & {
            return shared.stats[stage][col_offset(i) / query_stats::count];
        };
        auto slot = [&](int i) { return sum_col(0) + col_offset(i) % query_stats::count; };
        sums<T::step> weights, slopes;
        start_dots<T::type>(weights, k.left, shared.q[stage]);
        start_dots<T::type>(slopes, v.left, shared.dout[stage]);
        kept_bits<T::step> kept;
        if (p.threshold)
            kept.draw(
                p.threshold, [&](int i) { return stats(i).dropout_key[slot(i)]; },
                [&](int i) { return first_key + in_block + sum_row(half_of(i)); });
        await_products<1>(weights);
        sees.mask(weights, first_query);
        PT_EACH (i, weights.count)
            weights.at[i] = power_of_two(p.log2_scale * weights.at[i] - stats(i).log2_sum[slot(i)]);
        factor<T::step> kept_weights;
        if (p.threshold) {
            sums<T::step> dropped;
            PT_EACH (i, weights.count)
                dropped.at[i] = kept.apply(i, weights.at[i]);
            kept_weights = factor_of<T::type>(dropped);
        } else {
            kept_weights = factor_of<T::type>(weights);
        }
        start_weighted_sums<T::type>(dv, kept_weights, shared.dout[stage],
                                     slice * dv_cols / panel_cols);
        await_products<1>(slopes);
        if (p.threshold)
            PT_EACH (i, slopes.count)
                slopes.at[i] = kept.apply(i, slopes.at[i]);
        PT_EACH (i, slopes.count)
            slopes.at[i] = weights.at[i] * (gain * slopes.at[i] - stats(i).expected[slot(i)]);
        start_weighted_sums<T::type>(dk, factor_of<T::type>(slopes), shared.q[stage],
                                     slice * dk_cols / panel_cols);
        if (!T::lag)
            await_products<0>(dv, dk);
    };
    auto like = [&](const pt_matrix &m, int64_t width) {
        return view_of(m, p.n_keys, width, sequence, kv_head);
    };
    start_tile_copy<T::threads>(shared.k, like(p.op.k, p.op.head_width), first_key);
    start_tile_copy<T::threads>(shared.v, like(p.op.v, p.op.value_width), first_key);
    run_pipeline<T::stages, T::lag>(sees.n_steps() * n_heads, fetch, begin, step);
    await_products<0>(dv, dk);

    first_key += in_block;
    if (p.n_splits == 1) {
        store_rows<T::type>(like(p.op.dk, p.op.head_width), first_key, slice * dk_cols, dk,
                            {p.op.scale, p.op.scale});
        store_rows<T::type>(like(p.op.dv, p.op.value_width), first_key, slice * dv_cols, dv,
                            {gain, gain});
        return;
    }
    int64_t split = first_head % p.group / n_heads;
    float *partial =
        p.partials + (split * p.n_sequences + sequence) * p.n_keys * (p.op.k.cols + p.op.v.cols);
    store_partial(p, partial + kv_head * p.op.head_width, first_key, slice * dk_cols,
                  p.op.head_width, dk, p.op.scale);
    store_partial(p, partial + p.op.k.cols + kv_head * p.op.value_width, first_key, slice * dv_cols,
                  p.op.value_width, dv, gain);
}

template <typename T> cudaError_t launch_keys(const queue &q, problem p)
{
    int n_heads = p.group / p.n_splits;
    p.n_jobs = p.n_sequences * p.n_heads / n_heads * n_slices<T>;
    /* A job's blocks read the same queries at about the same time, however many heads it has. */
    return launch_blocks<T, keys_shared<T>>(q, differentiate_keys<T>, p, p.n_keys, p.n_queries,
                                            n_slices<T>);
}

/* A query's first key never falls, so those that see a key are a run, whose end is searched for. */
static __global__ void find_last_queries(const __grid_constant__ problem p)
{
    PT_EACH_ROW (sequence, p.n_sequences)
        PT_EACH_COL (key, p.n_keys, 1) {
            int seeing = -1, blind = p.n_queries;
            while (blind - seeing > 1) {
                int middle = (seeing + blind) / 2;
                (pt_attention_first_key(&p.op, sequence, middle) <= key ? seeing : blind) = middle;
            }
            p.last_queries[sequence * p.n_keys + key] = seeing;
        }
}

static __global__ void add_partials(const __grid_constant__ problem p)
{
    const pt_matrix &dk = p.op.dk, &dv = p.op.dv;
    int64_t cols = dk.cols + dv.cols;
    PT_EACH_ROW (row, dk.rows)
        PT_EACH_COL (col, cols, pack_size) {
            pack sum = {};
            for (int split = 0; split < p.n_splits; split++)
                sum = sum + *reinterpret_cast<pack *>(p.partials + (split * dk.rows + row) * cols +
                                                      col);
            store(row_of(col < dk.cols ? dk : dv, row), col < dk.cols ? col : col - dk.cols, sum);
        }
}

/* Lays the workspace out. With few heads of keys, their blocks alone would leave much of a GPU idle,
 * so the query heads are split among more of them, as far as there is room for their sums. */
inline problem backward_problem_of(const pt_op &whole)
{
    constexpr int64_t enough_tiles = 1024;
    const pt_attention_op &op = whole.attention;
    problem p = problem_of(op);
    char *start = static_cast<char *>(whole.workspace);
    p.stats = reinterpret_cast<query_stats *>(start);
    p.stats_per_head =
        static_cast<int>(pt_round_up(p.n_queries, warpgroup_rows) / query_stats::count);
    int64_t used = int64_t{p.n_sequences} * p.n_heads * p.stats_per_head * sizeof(query_stats);
    if (pt_attention_is_confined(&op))
        p.last_queries = reinterpret_cast<int32_t *>(start + used);
    used += pt_round_up(op.k.rows * 4, 256);
    p.partials = reinterpret_cast<float *>(start + used);

    int64_t room = (pt_op_workspace_bytes(&whole) - used) / (op.k.rows * (op.k.cols + op.v.cols) * 4);
    int64_t n_tiles = pt_ceil_div(op.k.rows, warpgroup_rows) * (p.n_heads / p.group);
    p.n_splits = 1;
    for (int n = 2; n <= room && n <= p.group && n_tiles * p.n_splits < enough_tiles; n++)
        if (p.group % n == 0)
            p.n_splits = n;
    return p;
}

template <typename Queries, typename Keys>
cudaError_t launch_backward(const queue &q, const problem &p)
{
    if (p.last_queries)
        PT_RETURN_IF_FAILED(launch_over(q, find_last_queries, {p.n_sequences, p.n_keys, 1}, p));
    PT_RETURN_IF_FAILED(launch_queries<Queries>(q, p));
    PT_RETURN_IF_FAILED(launch_keys<Keys>(q, p));
    if (p.n_splits == 1)
        return cudaSuccess;
    return launch_over(q, add_partials, {p.op.dk.rows, p.op.dk.cols + p.op.dv.cols}, p);
}

} // namespace pt::flash
