/* Attention a tile at a time, so that the scores are never stored. Each result is summed by one
 * block in a fixed order: out and dq by the block of their queries, dk and dv by that of their
 * keys.
 *
 * A block keeps N tiles of a head's columns in registers. A head wider than 256 is cut into slices,
 * each of which works out the scores again. */
#include <float.h>

#include "kernels/attention_tiles.cuh"
#include "kernels/exponential.cuh"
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
    int64_t n_sequences, n_heads, group;
    int64_t lead; /* The keys that come before the first query. */
    bool packed, confined;
    int64_t n_tiles, n_slices, first_block; /* These differ from one launch to the next. */
};

struct place {
    int sequence, head;
    int turn; /* Lower turns start first, so they are given the longest jobs. */
    int first_col;
};

PT_INLINE place place_of_block(const problem &p, int64_t n_heads, int slice_width)
{
    int64_t block = p.first_block + blockIdx.x, rest = block / p.n_slices;
    return {.sequence = static_cast<int>(rest / n_heads % p.n_sequences),
            .head = static_cast<int>(rest % n_heads),
            .turn = static_cast<int>(rest / n_heads / p.n_sequences),
            .first_col = static_cast<int>(block % p.n_slices) * slice_width};
}

PT_INLINE strip strip_of(const problem &p, const pt_matrix &m, int64_t length, int64_t width,
                         int64_t sequence, int64_t head, int64_t first)
{
    pt_dtype dtype = p.op.q.dtype;
    int64_t at = (sequence * length + first) * m.stride + head * width;
    return {.data = static_cast<char *>(m.data) + at * (dtype == PT_F32 ? 4 : 2),
            .stride = m.stride,
            .n_rows = static_cast<int>(pt_min(side, length - first)),
            .width = static_cast<int>(width),
            .dtype = dtype,
            .packed = p.packed};
}

/* Each of these four also takes the gradient of the matrix that it is named for. */
PT_INLINE strip q_strip(const problem &p, const pt_matrix &m, int64_t sequence, int64_t head,
                        int64_t first)
{
    return strip_of(p, m, p.op.n_queries, p.op.head_width, sequence, head, first);
}

PT_INLINE strip k_strip(const problem &p, const pt_matrix &m, int64_t sequence, int64_t head,
                        int64_t first)
{
    return strip_of(p, m, p.op.n_keys, p.op.head_width, sequence, head, first);
}

PT_INLINE strip v_strip(const problem &p, const pt_matrix &m, int64_t sequence, int64_t head,
                        int64_t first)
{
    return strip_of(p, m, p.op.n_keys, p.op.value_width, sequence, head, first);
}

PT_INLINE strip out_strip(const problem &p, const pt_matrix &m, int64_t sequence, int64_t head,
                          int64_t first)
{
    return strip_of(p, m, p.op.n_queries, p.op.value_width, sequence, head, first);
}

/* How many keys a tile of queries sees. */
PT_INLINE int64_t keys_seen(const problem &p, int64_t first_query)
{
    return pt_min(p.lead + first_query + side, p.op.n_keys);
}

/* A tile may reach past the last query, where no document starts are. */
PT_INLINE int first_key_seen(const problem &p, int64_t sequence, int64_t query)
{
    return p.confined ? static_cast<int>(pt_attention_first_key(&p.op, sequence,
                                                                pt_min(query, p.op.n_queries - 1)))
                      : 0;
}

/* Where the first tile of keys starts that this query sees, or any later one. */
PT_INLINE int first_tile_seen(const problem &p, int64_t sequence, int64_t query)
{
    return first_key_seen(p, sequence, query) / side * side;
}

PT_INLINE int64_t statistic_at(const problem &p, int64_t sequence, int64_t head, int64_t query)
{
    return (sequence * p.n_heads + head) * p.op.n_queries + query;
}

/* What dropout multiplies one query's probabilities by. */
struct dropout_row {
    float rate, gain;
    uint64_t row_key;
    int origin; /* The key that is column 0 of the mask. */

    __device__ __forceinline__ float factor(int64_t key) const
    {
        return rate == 0 || pt_mask_keeps(rate, row_key, static_cast<uint32_t>(key - origin)) ? gain
                                                                                              : 0;
    }
};

template <bool Extras>
PT_INLINE dropout_row dropout_of(const problem &p, int64_t sequence, int64_t head, int64_t query)
{
    float rate = p.op.mask.rate;
    if (rate == 0)
        return {.rate = 0, .gain = 1, .row_key = 0};
    /* A tile may reach past the last query, where there are no places. */
    int64_t row = sequence * p.op.n_queries + pt_min(query, p.op.n_queries - 1);
    return {.rate = rate,
            .gain = 1 / (1 - rate),
            .row_key = pt_attention_row_key(&p.op, row, head),
            .origin = Extras ? static_cast<int>(pt_attention_mask_origin(&p.op, row)) : 0};
}

PT_INLINE float capped(float score, float cap)
{
    return cap == 0 ? score : cap * tanhf(score / cap);
}

/* Scales and masks the scores, and raises `largest` to the largest of each row. fmaxf() passes over
 * a NaN, which then reaches the sums through its own exponential. */
template <bool Extras>
PT_INLINE void mask_scores(patch &scores, float (&largest)[4], scratch &s, const problem &p,
                           int64_t sequence, int64_t first_query, int64_t first_key)
{
    int lead = static_cast<int>(pt_min(p.lead + first_query - first_key, side));
    PT_EACH (i, 4) {
        int first_col =
            first_key_seen(p, sequence, first_query + patch_row(i)) - static_cast<int>(first_key);
        PT_EACH (j, 4) {
            bool hidden = patch_col(j) < first_col || patch_col(j) > patch_row(i) + lead;
            scores[i][j] =
                hidden ? -INFINITY : capped(p.op.scale * scores[i][j], Extras ? p.op.cap : 0);
            largest[i] = fmaxf(largest[i], scores[i][j]);
        }
    }
    reduce_rows(largest, s, [](float a, float b) { return fmaxf(a, b); });
}

template <int N> PT_INLINE void scale_row(patch (&sums)[N], int i, float factor)
{
    PT_EACH (col, 4 * N)
        sums[col / 4][i][col % 4] *= factor;
}

template <int N, bool Extras>
__global__ void __launch_bounds__(n_threads, N < 4 && !Extras ? 2 : 1) attend(problem p)
{
    __shared__ scratch s;
    place at = place_of_block(p, p.n_heads, N * side);
    int64_t first_query = (p.n_tiles - 1 - at.turn) * side, kv_head = at.head / p.group;
    patch out[N] = {};
    /* The maximum starts finite, so that a query which sees nothing of a tile gives it weights of 0
     * and not NaN. */
    float largest[4] = {-FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX}, total[4] = {};

    for (int64_t first_key = first_tile_seen(p, at.sequence, first_query);
         first_key < keys_seen(p, first_query); first_key += side) {
        patch weights = {};
        dot_rows(weights, s, q_strip(p, p.op.q, at.sequence, at.head, first_query),
                 k_strip(p, p.op.k, at.sequence, kv_head, first_key));
        float before[4] = {largest[0], largest[1], largest[2], largest[3]};
        mask_scores<Extras>(weights, largest, s, p, at.sequence, first_query, first_key);
        PT_EACH (i, 4) {
            dropout_row dropout =
                dropout_of<Extras>(p, at.sequence, at.head, first_query + patch_row(i));
            float shrink = expf(before[i] - largest[i]);
            scale_row(out, i, shrink);
            total[i] *= shrink;
            PT_EACH (j, 4) {
                float weight = expf(weights[i][j] - largest[i]);
                total[i] += weight;
                weights[i][j] = weight * dropout.factor(first_key + patch_col(j));
            }
        }
        weigh_rows(out, s, weights, v_strip(p, p.op.v, at.sequence, kv_head, first_key),
                   at.first_col);
    }

    reduce_rows(total, s, [](float a, float b) { return a + b; });
    float *log_sum_exp = p.op.log_sum_exp + statistic_at(p, at.sequence, at.head, first_query);
    PT_EACH (i, 4) {
        scale_row(out, i, 1 / total[i]);
        if (at.first_col == 0 && lane() == 0 && first_query + patch_row(i) < p.op.n_queries)
            log_sum_exp[patch_row(i)] = largest[i] + logf(total[i]);
    }
    store_sums(out_strip(p, p.op.out, at.sequence, at.head, first_query), s, out, at.first_col);
}

/* What the backward pass knows of one query. */
struct query_state {
    /* The keys that the query sees: none, if it is past the end of the sequence. */
    int first_key, last_key;
    float scale, cap, log_sum_exp, expected;
    dropout_row dropout;

    /* Turns q·k into the weight that v had, and dout·v into the gradient of q·k. */
    __device__ __forceinline__ void differentiate(int64_t key, float &score, float &slope) const
    {
        float logit = capped(scale * score, cap);
        float weight = expf(logit - log_sum_exp), factor = dropout.factor(key);
        bool hidden = key < first_key || key > last_key;
        score = hidden ? 0 : weight * factor;
        slope = hidden ? 0 : scale * weight * (factor * slope - expected);
        if (cap != 0)
            slope *= tangent_slope(logit / cap);
    }
};

template <bool Extras>
PT_INLINE query_state state_of(const problem &p, int64_t sequence, int64_t head, int64_t query)
{
    int64_t at = statistic_at(p, sequence, head, pt_min(query, p.op.n_queries - 1));
    return {.first_key = first_key_seen(p, sequence, query),
            .last_key = query < p.op.n_queries ? static_cast<int>(p.lead + query) : -1,
            .scale = p.op.scale,
            .cap = Extras ? p.op.cap : 0,
            .log_sum_exp = p.op.log_sum_exp[at],
            .expected = p.expected[at],
            .dropout = dropout_of<Extras>(p, sequence, head, query)};
}

/* Takes the diagonal of a whole product, to sum in the order of the dout·v that this is subtracted
 * from: where one key has all the weight, the two then cancel exactly. */
__global__ void __launch_bounds__(n_threads) find_expected(problem p)
{
    __shared__ scratch s;
    place at = place_of_block(p, p.n_heads, 0);
    int64_t first_query = int64_t{at.turn} * side;
    strip dout = out_strip(p, p.op.dout, at.sequence, at.head, first_query);
    patch dots = {};
    dot_rows(dots, s, dout, out_strip(p, p.op.out, at.sequence, at.head, first_query));
    float *expected = p.expected + statistic_at(p, at.sequence, at.head, first_query);
    PT_EACH (i, 4)
        PT_EACH (j, 4)
            if (patch_row(i) == patch_col(j) && patch_row(i) < dout.n_rows)
                expected[patch_row(i)] = dots[i][j];
}

template <int N, bool Extras>
__global__ void __launch_bounds__(n_threads, N < 4 && !Extras ? 2 : 1)
    differentiate_queries(problem p)
{
    __shared__ scratch s;
    place at = place_of_block(p, p.n_heads, N * side);
    int64_t first_query = (p.n_tiles - 1 - at.turn) * side, kv_head = at.head / p.group;
    patch dq[N] = {};

    for (int64_t first_key = first_tile_seen(p, at.sequence, first_query);
         first_key < keys_seen(p, first_query); first_key += side) {
        strip k = k_strip(p, p.op.k, at.sequence, kv_head, first_key);
        patch scores = {}, slopes = {};
        dot_rows(scores, s, q_strip(p, p.op.q, at.sequence, at.head, first_query), k);
        dot_rows(slopes, s, out_strip(p, p.op.dout, at.sequence, at.head, first_query),
                 v_strip(p, p.op.v, at.sequence, kv_head, first_key));
        PT_EACH (i, 4) {
            query_state query =
                state_of<Extras>(p, at.sequence, at.head, first_query + patch_row(i));
            PT_EACH (j, 4)
                query.differentiate(first_key + patch_col(j), scores[i][j], slopes[i][j]);
        }
        weigh_rows(dq, s, slopes, k, at.first_col);
    }
    store_sums(q_strip(p, p.op.dq, at.sequence, at.head, first_query), s, dq, at.first_col);
}

/* Here a patch's rows are keys, and its columns queries. */
template <int N, bool Extras>
__global__ void __launch_bounds__(n_threads, N < 2 && !Extras ? 2 : 1) differentiate_keys(problem p)
{
    __shared__ scratch s;
    place at = place_of_block(p, p.n_heads / p.group, N * side);
    int64_t first_key = int64_t{at.turn} * side;
    patch dk[N] = {}, dv[N] = {};

    for (int64_t head = at.head * p.group; head < (at.head + 1) * p.group; head++)
        for (int64_t first_query = pt_max(first_key - p.lead, 0);
             first_query < p.op.n_queries &&
             first_tile_seen(p, at.sequence, first_query) <= first_key;
             first_query += side) {
            strip q = q_strip(p, p.op.q, at.sequence, head, first_query);
            strip dout = out_strip(p, p.op.dout, at.sequence, head, first_query);
            patch scores = {}, slopes = {};
            dot_rows(scores, s, k_strip(p, p.op.k, at.sequence, at.head, first_key), q);
            dot_rows(slopes, s, v_strip(p, p.op.v, at.sequence, at.head, first_key), dout);
            PT_EACH (j, 4) {
                query_state query =
                    state_of<Extras>(p, at.sequence, head, first_query + patch_col(j));
                PT_EACH (i, 4)
                    query.differentiate(first_key + patch_row(i), scores[i][j], slopes[i][j]);
            }
            weigh_rows(dv, s, scores, dout, at.first_col);
            weigh_rows(dk, s, slopes, q, at.first_col);
        }
    store_sums(k_strip(p, p.op.dk, at.sequence, at.head, first_key), s, dk, at.first_col);
    store_sums(v_strip(p, p.op.dv, at.sequence, at.head, first_key), s, dv, at.first_col);
}

bool is_packed(const pt_attention_op &op, const pt_matrix &m)
{
    return op.head_width % 4 == 0 && op.value_width % 4 == 0 && m.stride % 4 == 0 &&
           reinterpret_cast<uintptr_t>(m.data) % (4 * pt_dtype_bytes(m.dtype)) == 0;
}

problem problem_of(const pt_op &whole)
{
    const pt_attention_op &op = whole.attention;
    problem p = {};
    p.op = op;
    p.expected = static_cast<float *>(whole.workspace);
    p.n_sequences = op.q.rows / op.n_queries;
    p.n_heads = op.q.cols / op.head_width;
    p.group = op.q.cols / op.k.cols;
    p.lead = op.n_keys - op.n_queries;
    p.confined = pt_attention_is_confined(&op);
    p.packed = is_packed(op, op.q) && is_packed(op, op.k) && is_packed(op, op.v);
    if (whole.kind == PT_OP_ATTENTION_BACKWARD)
        p.packed = p.packed && is_packed(op, op.out) && is_packed(op, op.dout);
    return p;
}

using kernel = void (*)(problem);

/* A kernel that sums one, two or four tiles of columns. */
struct kernel_widths {
    kernel one_tile, two_tiles, four_tiles;
};

/* Launches enough blocks for results of `n_heads` heads, each `length` by `width`. */
cudaError_t launch_tiles(const queue &q, kernel_widths kernels, problem p, int64_t n_heads,
                         int64_t length, int64_t width)
{
    kernel function = width <= side       ? kernels.one_tile
                      : width <= 2 * side ? kernels.two_tiles
                                          : kernels.four_tiles;
    p.n_tiles = pt_ceil_div(length, side);
    p.n_slices = pt_ceil_div(width, 4 * side);
    int64_t n_blocks = p.n_tiles * p.n_sequences * n_heads * p.n_slices;
    cudaError_t error = cudaSuccess;
    for (; p.first_block < n_blocks && error == cudaSuccess; p.first_block += INT32_MAX) {
        auto count = static_cast<unsigned>(pt_min(n_blocks - p.first_block, INT32_MAX));
        error = launch(q, function, count, n_threads, 0, p);
    }
    return error;
}

template <bool Extras> cudaError_t launch_forward(const queue &q, const problem &p)
{
    kernel_widths kernels = {.one_tile = attend<1, Extras>,
                             .two_tiles = attend<2, Extras>,
                             .four_tiles = attend<4, Extras>};
    return launch_tiles(q, kernels, p, p.n_heads, p.op.n_queries, p.op.value_width);
}

template <bool Extras> cudaError_t launch_backward(const queue &q, const problem &p)
{
    kernel_widths queries = {.one_tile = differentiate_queries<1, Extras>,
                             .two_tiles = differentiate_queries<2, Extras>,
                             .four_tiles = differentiate_queries<4, Extras>};
    kernel_widths keys = {.one_tile = differentiate_keys<1, Extras>,
                          .two_tiles = differentiate_keys<2, Extras>,
                          .four_tiles = differentiate_keys<4, Extras>};

    cudaError_t error =
        launch_tiles(q, {.one_tile = find_expected}, p, p.n_heads, p.op.n_queries, 1);
    if (error == cudaSuccess)
        error = launch_tiles(q, queries, p, p.n_heads, p.op.n_queries, p.op.head_width);
    if (error == cudaSuccess)
        error = launch_tiles(q, keys, p, p.n_heads / p.group, p.op.n_keys,
                             pt_max(p.op.head_width, p.op.value_width));
    return error;
}

} // namespace

cudaError_t tiled_attention(const queue &q, const pt_op &op)
{
    return (needs_extras(op.attention) ? launch_forward<true>
                                       : launch_forward<false>)(q, problem_of(op));
}

cudaError_t tiled_attention_backward(const queue &q, const pt_op &op)
{
    return (needs_extras(op.attention) ? launch_backward<true>
                                       : launch_backward<false>)(q, problem_of(op));
}

} // namespace pt
