/* Attention a tile at a time, so that the scores are never stored. Each result is summed by one
 * block in a fixed order: out and dq by the block of their queries, dk and dv by that of their
 * keys.
 *
 * A block keeps N tiles of a head's columns in registers. A head wider than 256 is cut into slices,
 * each of which works out the scores again. */
#include <float.h>

#include "kernels/attention_tiles.cuh"
#include "kernels/kernels.h"
#include "kernels/launch.cuh"

namespace pt
{
namespace
{

using namespace tiles;

struct problem {
    pt_attention_op op;
    float *expected; /* Backward: dout·out of each query, laid out as log_sum_exp is. */
    int64_t n_sequences, n_heads, group, n_tiles, n_slices;
    bool packed;
    int64_t first_block; /* Of this launch. */
};

struct place {
    int64_t sequence, head;
    int64_t turn; /* Lower turns start first, so they are given the longest jobs. */
    int first_col;
};

PT_INLINE place place_of_block(const problem &p, int64_t n_heads, int slice_width)
{
    int64_t block = p.first_block + blockIdx.x, rest = block / p.n_slices;
    return {rest / n_heads % p.n_sequences, rest % n_heads, rest / n_heads / p.n_sequences,
            static_cast<int>(block % p.n_slices) * slice_width};
}

PT_INLINE strip strip_of(const problem &p, const pt_matrix &m, int64_t sequence, int64_t head,
                         int64_t first)
{
    bool narrow = p.op.q.dtype == PT_BF16;
    int64_t at = (sequence * p.op.seq_length + first) * m.stride + head * p.op.head_width;
    return {static_cast<char *>(m.data) + at * (narrow ? 2 : 4),
            m.stride,
            static_cast<int>(pt_min(side, p.op.seq_length - first)),
            static_cast<int>(p.op.head_width),
            narrow,
            p.packed};
}

PT_INLINE int64_t statistic_at(const problem &p, int64_t sequence, int64_t head, int64_t query)
{
    return (sequence * p.n_heads + head) * p.op.seq_length + query;
}

/* What dropout multiplies one query's probabilities by. */
struct dropout_row {
    float rate, gain;
    uint64_t row_key;

    __device__ __forceinline__ float factor(int64_t key) const
    {
        return rate == 0 || pt_mask_keeps(rate, row_key, static_cast<uint32_t>(key)) ? gain : 0;
    }
};

PT_INLINE dropout_row dropout_of(const problem &p, int64_t sequence, int64_t head, int64_t query)
{
    pt_mask mask = p.op.mask;
    if (mask.rate == 0)
        return {0, 1, 0};
    return {mask.rate, 1 / (1 - mask.rate),
            pt_mask_row_key(&mask, sequence, head * p.op.seq_length + query)};
}

/* Scales and masks the scores, and raises `largest` to the largest of each row. fmaxf() passes over
 * a NaN, which then reaches the sums through its own exponential. */
PT_INLINE void mask_scores(patch &scores, float (&largest)[4], scratch &s, float scale,
                           bool diagonal)
{
    PT_EACH (i, 4)
        PT_EACH (j, 4) {
            bool hidden = diagonal && patch_col(j) > patch_row(i);
            scores[i][j] = hidden ? -INFINITY : scale * scores[i][j];
            largest[i] = fmaxf(largest[i], scores[i][j]);
        }
    reduce_rows(largest, s, [](float a, float b) { return fmaxf(a, b); });
}

template <int N> PT_INLINE void scale_row(patch (&sums)[N], int i, float factor)
{
    PT_EACH (col, 4 * N)
        sums[col / 4][i][col % 4] *= factor;
}

template <int N> __global__ void __launch_bounds__(n_threads, N < 4 ? 2 : 1) attend(problem p)
{
    __shared__ scratch s;
    place at = place_of_block(p, p.n_heads, N * side);
    int64_t first_query = (p.n_tiles - 1 - at.turn) * side, kv_head = at.head / p.group;
    strip q = strip_of(p, p.op.q, at.sequence, at.head, first_query);
    patch out[N] = {};
    float largest[4] = {-FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX}, total[4] = {};

    for (int64_t first_key = 0; first_key <= first_query; first_key += side) {
        patch weights = {};
        dot_rows(weights, s, q, strip_of(p, p.op.k, at.sequence, kv_head, first_key));
        float before[4] = {largest[0], largest[1], largest[2], largest[3]};
        mask_scores(weights, largest, s, p.op.scale, first_key == first_query);
        PT_EACH (i, 4) {
            dropout_row dropout = dropout_of(p, at.sequence, at.head, first_query + patch_row(i));
            float shrink = expf(before[i] - largest[i]);
            scale_row(out, i, shrink);
            total[i] *= shrink;
            PT_EACH (j, 4) {
                float weight = expf(weights[i][j] - largest[i]);
                total[i] += weight;
                weights[i][j] = weight * dropout.factor(first_key + patch_col(j));
            }
        }
        weigh_rows(out, s, weights, strip_of(p, p.op.v, at.sequence, kv_head, first_key),
                   at.first_col);
    }

    reduce_rows(total, s, [](float a, float b) { return a + b; });
    float *log_sum_exp = p.op.log_sum_exp + statistic_at(p, at.sequence, at.head, first_query);
    PT_EACH (i, 4) {
        scale_row(out, i, 1 / total[i]);
        if (at.first_col == 0 && lane() == 0 && patch_row(i) < q.n_rows)
            log_sum_exp[patch_row(i)] = largest[i] + logf(total[i]);
    }
    store_sums(strip_of(p, p.op.out, at.sequence, at.head, first_query), s, out, at.first_col);
}

/* What the backward pass knows of one query. */
struct query_state {
    int64_t last_key; /* That it sees: none, if it is past the end of the sequence. */
    float scale, log_sum_exp, expected;
    dropout_row dropout;

    /* Turns q·k into the weight that v had, and dout·v into the gradient of q·k. */
    __device__ __forceinline__ void differentiate(int64_t key, float &score, float &slope) const
    {
        float weight = expf(scale * score - log_sum_exp), factor = dropout.factor(key);
        score = key > last_key ? 0 : weight * factor;
        slope = key > last_key ? 0 : scale * weight * (factor * slope - expected);
    }
};

PT_INLINE query_state state_of(const problem &p, int64_t sequence, int64_t head, int64_t query)
{
    int64_t at = statistic_at(p, sequence, head, pt_min(query, p.op.seq_length - 1));
    return {query < p.op.seq_length ? query : -1, p.op.scale, p.op.log_sum_exp[at], p.expected[at],
            dropout_of(p, sequence, head, query)};
}

/* Takes the diagonal of a whole product, to sum in the order of the dout·v that this is subtracted
 * from: where one key has all the weight, the two then cancel exactly. */
__global__ void __launch_bounds__(n_threads) find_expected(problem p)
{
    __shared__ scratch s;
    place at = place_of_block(p, p.n_heads, 0);
    int64_t first_query = at.turn * side;
    strip dout = strip_of(p, p.op.dout, at.sequence, at.head, first_query);
    patch dots = {};
    dot_rows(dots, s, dout, strip_of(p, p.op.out, at.sequence, at.head, first_query));
    float *expected = p.expected + statistic_at(p, at.sequence, at.head, first_query);
    PT_EACH (i, 4)
        PT_EACH (j, 4)
            if (patch_row(i) == patch_col(j) && patch_row(i) < dout.n_rows)
                expected[patch_row(i)] = dots[i][j];
}

template <int N>
__global__ void __launch_bounds__(n_threads, N < 4 ? 2 : 1) differentiate_queries(problem p)
{
    __shared__ scratch s;
    place at = place_of_block(p, p.n_heads, N * side);
    int64_t first_query = (p.n_tiles - 1 - at.turn) * side, kv_head = at.head / p.group;
    patch dq[N] = {};

    for (int64_t first_key = 0; first_key <= first_query; first_key += side) {
        strip k = strip_of(p, p.op.k, at.sequence, kv_head, first_key);
        patch scores = {}, slopes = {};
        dot_rows(scores, s, strip_of(p, p.op.q, at.sequence, at.head, first_query), k);
        dot_rows(slopes, s, strip_of(p, p.op.dout, at.sequence, at.head, first_query),
                 strip_of(p, p.op.v, at.sequence, kv_head, first_key));
        PT_EACH (i, 4) {
            query_state query = state_of(p, at.sequence, at.head, first_query + patch_row(i));
            PT_EACH (j, 4)
                query.differentiate(first_key + patch_col(j), scores[i][j], slopes[i][j]);
        }
        weigh_rows(dq, s, slopes, k, at.first_col);
    }
    store_sums(strip_of(p, p.op.dq, at.sequence, at.head, first_query), s, dq, at.first_col);
}

/* Here a patch's rows are keys, and its columns queries. */
template <int N>
__global__ void __launch_bounds__(n_threads, N < 2 ? 2 : 1) differentiate_keys(problem p)
{
    __shared__ scratch s;
    place at = place_of_block(p, p.n_heads / p.group, N * side);
    int64_t first_key = at.turn * side;
    patch dk[N] = {}, dv[N] = {};

    for (int64_t head = at.head * p.group; head < (at.head + 1) * p.group; head++)
        for (int64_t first_query = first_key; first_query < p.op.seq_length; first_query += side) {
            strip q = strip_of(p, p.op.q, at.sequence, head, first_query);
            strip dout = strip_of(p, p.op.dout, at.sequence, head, first_query);
            patch scores = {}, slopes = {};
            dot_rows(scores, s, strip_of(p, p.op.k, at.sequence, at.head, first_key), q);
            dot_rows(slopes, s, strip_of(p, p.op.v, at.sequence, at.head, first_key), dout);
            PT_EACH (j, 4) {
                query_state query = state_of(p, at.sequence, head, first_query + patch_col(j));
                PT_EACH (i, 4)
                    query.differentiate(first_key + patch_row(i), scores[i][j], slopes[i][j]);
            }
            weigh_rows(dv, s, scores, dout, at.first_col);
            weigh_rows(dk, s, slopes, q, at.first_col);
        }
    store_sums(strip_of(p, p.op.dk, at.sequence, at.head, first_key), s, dk, at.first_col);
    store_sums(strip_of(p, p.op.dv, at.sequence, at.head, first_key), s, dv, at.first_col);
}

bool is_packed(const pt_attention_op &op, const pt_matrix &m)
{
    return op.head_width % 4 == 0 && m.stride % 4 == 0 &&
           reinterpret_cast<uintptr_t>(m.data) % (4 * pt_dtype_bytes(m.dtype)) == 0;
}

problem problem_of(const pt_op &whole)
{
    const pt_attention_op &op = whole.attention;
    problem p = {};
    p.op = op;
    p.expected = static_cast<float *>(whole.workspace);
    p.n_sequences = op.q.rows / op.seq_length;
    p.n_heads = op.q.cols / op.head_width;
    p.group = op.q.cols / op.k.cols;
    p.n_tiles = pt_ceil_div(op.seq_length, side);
    p.n_slices = pt_ceil_div(op.head_width, 4 * side);
    p.packed = is_packed(op, op.q) && is_packed(op, op.k) && is_packed(op, op.v);
    if (whole.kind == PT_OP_ATTENTION_BACKWARD)
        p.packed = p.packed && is_packed(op, op.out) && is_packed(op, op.dout);
    return p;
}

using kernel = void (*)(problem);

kernel by_width(const problem &p, kernel one_tile, kernel two_tiles, kernel four_tiles)
{
    return p.op.head_width <= side       ? one_tile
           : p.op.head_width <= 2 * side ? two_tiles
                                         : four_tiles;
}

cudaError_t launch_tiles(const queue &q, kernel function, problem p, int64_t n_heads)
{
    int64_t n_blocks = p.n_tiles * p.n_sequences * n_heads * p.n_slices;
    cudaError_t error = cudaSuccess;
    for (; p.first_block < n_blocks && error == cudaSuccess; p.first_block += INT32_MAX) {
        auto count = static_cast<unsigned>(pt_min(n_blocks - p.first_block, INT32_MAX));
        error = launch(q, function, count, n_threads, 0, p);
    }
    return error;
}

} // namespace

cudaError_t tiled_attention(const queue &q, const pt_op &op)
{
    problem p = problem_of(op);
    return launch_tiles(q, by_width(p, attend<1>, attend<2>, attend<4>), p, p.n_heads);
}

cudaError_t tiled_attention_backward(const queue &q, const pt_op &op)
{
    problem p = problem_of(op), unsliced = p;
    unsliced.n_slices = 1;
    kernel queries =
        by_width(p, differentiate_queries<1>, differentiate_queries<2>, differentiate_queries<4>);
    kernel keys = by_width(p, differentiate_keys<1>, differentiate_keys<2>, differentiate_keys<4>);

    cudaError_t error = launch_tiles(q, find_expected, unsliced, p.n_heads);
    if (error == cudaSuccess)
        error = launch_tiles(q, queries, p, p.n_heads);
    if (error == cudaSuccess)
        error = launch_tiles(q, keys, p, p.n_heads / p.group);
    return error;
}

} // namespace pt
