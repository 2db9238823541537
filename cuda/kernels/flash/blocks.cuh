/* What the three kernels of flash attention share.
 *
 * A block keeps some rows of one head, which are queries or keys, and streams the other kind past
 * them a step at a time. Each row meets one run of the streamed positions, so the causal mask, a
 * window and documents are all the same thing, and steps outside every run cost nothing. */
#pragma once

#include <float.h>

#include "kernels/exponential.cuh"
#include "kernels/flash/tensor_cores.cuh"
#include "kernels/grid.cuh"

namespace pt::flash
{

/* Heads are padded to `Width` and `ValueWidth` columns. A block keeps `Rows` rows, with a warpgroup
 * for each 64, and streams `Step` at a time. With wgmma, its registers are capped so that `Blocks`
 * share a multiprocessor. mma.sync needs more registers, and gets them. */
template <pt_dtype Type, int Width, int ValueWidth, int Rows, int Step, int Blocks> struct tiling {
    static constexpr pt_dtype type = Type;
    static constexpr int width = Width, value_width = ValueWidth, rows = Rows, step = Step;
    static constexpr int threads = Rows / warpgroup_rows * warpgroup_threads;
    static constexpr int blocks = has_wgmma ? Blocks : 1;
    static constexpr bool extras = false;
};

/* The same tiling for an op that needs_extras(). */
template <typename T> struct with_extras : T {
    static constexpr bool extras = true;
};

/* What the keys' kernel must know of a run of queries. The queries' kernel writes it. */
struct alignas(16) query_stats {
    static constexpr int count = 16;
    float log2_sum[count]; /* log_sum_exp in base 2. */
    float expected[count]; /* dout·out */
    uint64_t dropout_key[count];
};

struct problem {
    pt_attention_op op;
    int n_sequences, n_heads, group; /* `group` query heads share a head of keys. */
    int n_queries, n_keys;
    float log2_scale;
    uint32_t threshold; /* Dropout's threshold, or 0 without dropout. */

    /* Only the backward pass uses these. */
    query_stats *stats;    /* [sequence][head][stats_per_head] */
    int32_t *last_queries; /* [sequence][key]: the last query that sees it. Null if all later do. */
    int stats_per_head;
    int n_splits;    /* So many blocks share out the query heads that a key serves. */
    float *partials; /* [split][row of k][columns of dk, then of dv], if there are several. */

    /* These differ from one launch to the next. A job is one head of one sequence, or a part of
     * that. */
    int n_tiles, n_jobs, jobs_at_once;

    /* The cap on q·k before the scale, and its reciprocal. Both are 0 without a cap. */
    float cap, inverse_cap;
};

/* This comes before the mask, whose -inf it would make finite. */
template <typename T> PT_INLINE void cap_scores(sums<T::step> &scores, const problem &p)
{
    if (T::extras && p.cap != 0)
        PT_EACH (i, scores.count)
            scores.at[i] = p.cap * hyperbolic_tangent<true>(scores.at[i] * p.inverse_cap);
}

/* Returns a score's weight times the cap's slope there. */
template <typename T> PT_INLINE float through_cap(float weight, float score, const problem &p)
{
    return T::extras ? weight * tangent_slope(score * p.inverse_cap) : weight;
}

/* The key that is column 0 of a query's dropout mask. The query may lie past the sequence's end. */
template <typename T> PT_INLINE int mask_origin(const problem &p, int sequence, int query)
{
    int64_t row = int64_t{sequence} * p.n_queries + min(query, p.n_queries - 1);
    return T::extras ? static_cast<int>(pt_attention_mask_origin(&p.op, row)) : 0;
}

struct place {
    int job;
    int turn; /* Lower turns start first, so they are given the longest tiles. */
};

/* Jobs go a few at a time, so that what their blocks stream stays in the L2 cache. */
PT_INLINE place place_of_block(const problem &p)
{
    unsigned blocks_at_once = p.jobs_at_once * p.n_tiles, rest = blockIdx.x % blocks_at_once;
    unsigned first_job = blockIdx.x / blocks_at_once * p.jobs_at_once;
    unsigned n_jobs = min(p.jobs_at_once, p.n_jobs - static_cast<int>(first_job));
    return {.job = static_cast<int>(first_job + rest % n_jobs),
            .turn = static_cast<int>(rest / n_jobs)};
}

/* The shuffle tells the compiler that the whole warp has one value. */
PT_INLINE int first_row_of_warpgroup()
{
    return __shfl_sync(~0U, thread_index() / warpgroup_threads, 0) * warpgroup_rows;
}

PT_INLINE head_view view_of(const pt_matrix &m, int length, int64_t width, int sequence, int head)
{
    return {.data = static_cast<uint16_t *>(m.data) + int64_t{sequence} * length * m.stride +
                    head * width,
            .stride = static_cast<int>(m.stride),
            .n_rows = length,
            .width = static_cast<int>(width)};
}

/* The streamed positions that a row attends to, both ends included. Neither end falls from one row
 * to the next. */
struct run {
    int first, last;
};

struct keys_seen {
    const problem &p;
    int sequence;

    __device__ __forceinline__ run operator()(int query) const
    {
        return {.first = static_cast<int>(pt_attention_first_key(&p.op, sequence, query)),
                .last = query + p.n_keys - p.n_queries};
    }
};

/* The runs of a block's rows: the whole block's, this warpgroup's, and this thread's two. */
template <typename T> struct visibility {
    run block, warpgroup, own[2];

    template <typename RunOf>
    __device__ __forceinline__ visibility(int first_row, int in_block, int n_rows, RunOf run_of)
    {
        auto clamped = [&](int row) { return run_of(min(first_row + row, n_rows - 1)); };
        block = {clamped(0).first / T::step * T::step, clamped(T::rows - 1).last};
        warpgroup = {clamped(in_block).first, clamped(in_block + warpgroup_rows - 1).last};
        PT_EACH (half, 2)
            own[half] = clamped(in_block + sum_row(half));
    }

    __device__ __forceinline__ int n_steps() const
    {
        return (block.last - block.first + T::step) / T::step;
    }

    __device__ __forceinline__ bool skips(int first) const
    {
        return T::rows > warpgroup_rows &&
               (first > warpgroup.last || first + T::step <= warpgroup.first);
    }

    /* Hidden scores become -inf. Most steps lie inside every run, and need none of that. */
    __device__ __forceinline__ void mask(sums<T::step> &scores, int first) const
    {
        if (__all_sync(~0U, own[1].first <= first && first + T::step - 1 <= own[0].last))
            return;
        PT_EACH (i, scores.count) {
            int from = own[half_of(i)].first - first - sum_col(0);
            int to = own[half_of(i)].last - first - sum_col(0);
            if (col_offset(i) < from || col_offset(i) > to)
                scores.at[i] = -INFINITY;
        }
    }
};

/* Which of a thread's scores dropout keeps. They are drawn while the tensor cores are busy. */
template <int Cols> struct kept_bits {
    static constexpr int count = sums<Cols>::count;
    static_assert(count <= 32);
    uint32_t word = 0;

    /* Gives pt_mask_keeps() of each score's row_key(i) and key(i) in fewer instructions, as integer
     * arithmetic bounds the speed here. The hash's last step matters only where its high half is
     * the threshold's, so that constant can stand in for it. */
    template <typename RowKey, typename Key>
    __device__ __forceinline__ void draw(uint32_t threshold, RowKey row_key, Key key)
    {
        PT_EACH (from_end, count) {
            int i = count - 1 - from_end;
            uint32_t bits = pt_random_32_unfinished(row_key(i), key(i)) ^ threshold >> 16;
#ifdef __CUDA_ARCH__
            asm("add.cc.u32 %1, %1, %2; addc.u32 %0, %0, %0;"
                : "+r"(word), "+r"(bits)
                : "r"(-threshold));
#else
            word = 2 * word + (bits >= threshold);
#endif
        }
    }

    __device__ __forceinline__ sums<Cols> apply(sums<Cols> x) const
    {
        PT_EACH (i, count)
            x.at[i] = word >> i & 1 ? x.at[i] : 0;
        return x;
    }
};

PT_INLINE float dropout_gain(const problem &p)
{
    return 1 / (1 - p.op.mask.rate);
}

/* Writes a warpgroup's sums, each row times its gain, from (first_row, first_col) on. */
template <pt_dtype Type, int Cols>
PT_INLINE void store_rows(const head_view &to, int first_row, int first_col, sums<Cols> x,
                          const float (&gains)[2])
{
    PT_EACH (i, x.count)
        x.at[i] *= gains[half_of(i)];
    factor<Cols> rounded = factor_of<Type>(x);
    PT_EACH (half, 2) {
        int row = first_row + sum_row(half);
        auto *pairs = reinterpret_cast<uint32_t *>(to.at(row, first_col + sum_col(0)));
        PT_EACH (n, Cols / 8)
            if (row < to.n_rows && first_col + 8 * n < to.width)
                pairs[4 * n] = rounded.pairs[2 * n + half];
    }
}

/* A block whose rows are queries, as in the forward pass and for the queries' gradient. */
template <typename T> struct query_block {
    struct buffer {
        shared_tile<T::step, T::width> k;
        shared_tile<T::step, T::value_width> v;
    };

    const problem &p;
    place at = place_of_block(p);
    int sequence = at.job / p.n_heads, head = at.job % p.n_heads;
    int first = (p.n_tiles - 1 - at.turn) * T::rows, in_block = first_row_of_warpgroup();
    visibility<T> sees{first, in_block, p.n_queries, keys_seen{.p = p, .sequence = sequence}};
    head_view k = view_of(p.op.k, p.n_keys, p.op.head_width, sequence, head / p.group);
    head_view v = view_of(p.op.v, p.n_keys, p.op.value_width, sequence, head / p.group);
    uint64_t dropout_keys[2] = {dropout_key(0), dropout_key(1)};

    /* Returns one of this thread's two queries. It may lie past the sequence's end. */
    __device__ __forceinline__ int query(int half) const
    {
        return first + in_block + sum_row(half);
    }

    __device__ __forceinline__ float &log_sum_exp(int half) const
    {
        return p.op.log_sum_exp[int64_t{at.job} * p.n_queries + min(query(half), p.n_queries - 1)];
    }

    __device__ __forceinline__ uint64_t dropout_key(int half) const
    {
        int64_t row = int64_t{sequence} * p.n_queries + min(query(half), p.n_queries - 1);
        return p.threshold ? pt_attention_row_key(&p.op, row, head) : 0;
    }

    __device__ __forceinline__ int first_key(int step) const
    {
        return sees.block.first + step * T::step;
    }

    /* Returns this block's head of q or dq. */
    __device__ __forceinline__ head_view like_q(const pt_matrix &m) const
    {
        return view_of(m, p.n_queries, p.op.head_width, sequence, head);
    }

    /* Returns this block's head of out or dout. */
    __device__ __forceinline__ head_view like_out(const pt_matrix &m) const
    {
        return view_of(m, p.n_queries, p.op.value_width, sequence, head);
    }

    __device__ __forceinline__ void fetch(buffer (&to)[2], int step) const
    {
        start_tile_copy<T::threads>(to[step % 2].k, k, first_key(step));
        start_tile_copy<T::threads>(to[step % 2].v, v, first_key(step));
    }

    __device__ __forceinline__ kept_bits<T::step> draw_dropout(int step) const
    {
        kept_bits<T::step> kept;
        auto key = [&](int i) {
            /* Steps are aligned, so the two parts of a key's number have no bit in common. */
            int number = (first_key(step) + sum_col(0)) ^ col_offset(i);
            if constexpr (T::extras)
                number -= mask_origin<T>(p, sequence, query(half_of(i)));
            return number;
        };
        if (p.threshold)
            kept.draw(
                p.threshold, [&](int i) { return dropout_keys[half_of(i)]; }, key);
        return kept;
    }
};

inline problem problem_of(const pt_attention_op &op)
{
    problem p = {.op = op};
    p.n_sequences = static_cast<int>(op.q.rows / op.n_queries);
    p.n_heads = static_cast<int>(op.q.cols / op.head_width);
    p.group = static_cast<int>(op.q.cols / op.k.cols);
    p.n_queries = static_cast<int>(op.n_queries);
    p.n_keys = static_cast<int>(op.n_keys);
    p.log2_scale = op.scale * static_cast<float>(M_LOG2E);
    p.threshold = pt_mask_threshold(op.mask.rate);
    p.cap = op.cap / op.scale;
    p.inverse_cap = op.cap == 0 ? 0 : 1 / p.cap;
    return p;
}

/* Launches blocks for `n_rows` rows of each job. Runs of `jobs_per_stream` jobs stream the same
 * `n_streamed` rows. */
template <typename T, typename Shared>
cudaError_t launch_blocks(const queue &q, void (*kernel)(problem), problem p, int n_rows,
                          int64_t n_streamed, int jobs_per_stream)
{
    constexpr int64_t cached_bytes = 16 << 20;
    int64_t stream_bytes = n_streamed * (p.op.head_width + p.op.value_width) * 2;
    p.n_tiles = static_cast<int>(pt_ceil_div(n_rows, T::rows));
    p.jobs_at_once = static_cast<int>(
        pt_min(pt_ceil_div(cached_bytes, stream_bytes) * jobs_per_stream, p.n_jobs));
    PT_RETURN_IF_FAILED(cudaFuncSetAttribute(reinterpret_cast<const void *>(kernel),
                                             cudaFuncAttributeMaxDynamicSharedMemorySize,
                                             sizeof(Shared)));
    return launch(q, kernel, p.n_jobs * p.n_tiles, T::threads, sizeof(Shared), p);
}

} // namespace pt::flash
