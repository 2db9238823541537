/* The team of device/recurrent/team.h on a GPU: a block, whose members are its warps. A vector is a
 * float in each lane. Tiles lie in the workspace and reach the warps through the caches, so no
 * width can outgrow shared memory. */
#pragma once

#include "kernels/flash/mma.cuh"
#include "kernels/reduce.cuh"

extern "C" {
#include "device/recurrent/layout.h"
}

#define INLINE PT_INLINE
#ifdef __CUDA_ARCH__
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED
#endif

// NOLINTBEGIN(bugprone-macro-parentheses): `i` is declared here.
#define FOR_MEMBERS(i, count)                                                                      \
    PT_UNROLL(1) for (int i = (int)threadIdx.x / LANES; (i) < (count); (i) += team_threads / LANES)
#define FOR_THREADS(i, count)                                                                      \
    PT_UNROLL(1) for (int i = (int)threadIdx.x; (i) < (count); (i) += team_threads)
// NOLINTEND(bugprone-macro-parentheses)

namespace pt::recurrent
{

constexpr int LANES = warp_size, team_threads = 256;

using vec = float;

struct team {
    float *scratch;
    bool on_tensor_cores;
};

INLINE void team_sync()
{
    __syncthreads();
}

INLINE int lane_numbers()
{
    return (int)threadIdx.x % LANES;
}

INLINE vec splat(float x)
{
    return x;
}

INLINE vec choose(bool condition, vec yes, vec no)
{
    return condition ? yes : no;
}

INLINE float sum_lanes(vec x)
{
    return warp_reduce(x);
}

INLINE vec vec_exp(vec x)
{
    return expf(x);
}

INLINE vec vec_sigmoid(vec x)
{
    return __fdividef(1, 1 + expf(-x));
}

/* A type of its own, so that these loads and stores are not taken for those of pack.cuh. */
struct span {
    pt::span elements;
};

INLINE span span_of(const pt_matrix &m, int64_t row, int64_t first_col, int64_t count)
{
    return {part_of(pt::row_of(m, row), first_col, m.rows ? count : 0)};
}

INLINE span row_of(const pt_matrix &m, int64_t row)
{
    return {pt::row_of(m, row)};
}

INLINE vec load(span from, int64_t col)
{
    col += lane_numbers();
    return col < from.elements.count ? load_one(from.elements, col) : 0;
}

INLINE void store(span to, int64_t col, vec x)
{
    col += lane_numbers();
    if (col < to.elements.count)
        store_one(to.elements, col, x);
}

INLINE vec load_down(const pt_matrix &m, int64_t first_row, int64_t col)
{
    pt::span row = pt::row_of(m, first_row + lane_numbers());
    return row.count ? load_one(row, col) : 0;
}

INLINE void store_down(const pt_matrix &m, int64_t first_row, int64_t col, vec x)
{
    pt::span row = pt::row_of(m, first_row + lane_numbers());
    if (row.count)
        store_one(row, col, x);
}

INLINE void prefetch(span, int64_t)
{
}

INLINE vec get(pt_tile tile, int row, int col)
{
    col += lane_numbers();
    return col < tile.cols ? tile.at[row * tile.stride + col] : 0;
}

INLINE void put(pt_tile tile, int row, int col, vec x)
{
    col += lane_numbers();
    if (col < tile.cols)
        tile.at[row * tile.stride + col] = x;
}

INLINE void put_scalar(float *to, float x)
{
    if (lane_numbers() == 0)
        *to = x;
}

/* A factor of a product, as lines along the depth: the rows of a, or the columns of b. */
struct lines {
    const float *at;
    int line_step, depth_step;
};

INLINE lines lines_of(pt_tile tile, bool are_rows)
{
    return {.at = tile.at,
            .line_step = are_rows ? tile.stride : 1,
            .depth_step = are_rows ? 1 : tile.stride};
}

INLINE void multiply_plainly(pt_tile c, lines a, lines b, int depth, bool add)
{
    FOR_THREADS (cell, c.rows * c.cols) {
        int row = cell / c.cols, col = cell % c.cols;
        float sum = 0;
        for (int k = 0; k < depth; k++)
            sum += a.at[row * a.line_step + k * a.depth_step] *
                   b.at[col * b.line_step + k * b.depth_step];
        float &to = c.at[row * c.stride + col];
        to = add ? to + sum : sum;
    }
}

/* Pairs of factors, each the sum of two bf16 numbers. That has fp32's range, which a long
 * sequence's state needs, and 16 of its bits. With only 8, the delta rule's gradients err by
 * several percent when keys are alike. */
template <int Pairs> struct split_pairs {
    uint32_t high[Pairs], low[Pairs];
};

/* Splits four elements of a line, from depth k on, into pairs `first` and first + Pairs / 2. */
template <int Pairs>
INLINE void load_pairs(split_pairs<Pairs> &to, int first, lines from, int line, int k)
{
    const float *at = &from.at[line * from.line_step + k * from.depth_step];
    floats<4> x;
    if (from.depth_step == 1) {
        x = *reinterpret_cast<const floats<4> *>(at);
    } else {
        PT_EACH (i, 4)
            x.at[i] = at[(ptrdiff_t)i * from.depth_step];
    }
    PT_EACH (i, 2) {
        float even = x.at[2 * i], odd = x.at[2 * i + 1];
        uint32_t high = to.high[first + i * Pairs / 2] = bf16_pair(even, odd);
        to.low[first + i * Pairs / 2] =
            bf16_pair(even - __uint_as_float(high << 16), odd - __uint_as_float(high & 0xffff0000));
    }
}

/* A warp takes 16 rows and up to 32 columns at a time. mma wants depths 2n, 2n + 1, 2n + 8 and
 * 2n + 9 from the nth lane of four. It gets 4n to 4n + 3 of both factors, for the same sum. */
INLINE void multiply_on_tensor_cores(pt_tile c, lines a, lines b, int depth, bool add)
{
    constexpr int n_parts = 4, part_cols = 8, cols = n_parts * part_cols;
    int across = (c.cols + cols - 1) / cols, line = lane_numbers() / 4, n = lane_numbers() % 4;
    FOR_MEMBERS (piece, c.rows / 16 * across) {
        int row = piece / across * 16 + line, col = piece % across * cols;
        int n_present = min(c.cols - col, cols) / part_cols;
        float sums[n_parts][4] = {};
        for (int k = 4 * n; k < depth; k += 16) {
            split_pairs<4> left;
            split_pairs<2> right[n_parts] = {};
            load_pairs(left, 0, a, row, k);
            load_pairs(left, 1, a, row + 8, k);
            PT_EACH (p, n_parts)
                if (p < n_present)
                    load_pairs(right[p], 0, b, col + p * part_cols + line, k);
            PT_EACH (p, n_parts)
                if (p < n_present) {
                    mma<PT_BF16>(sums[p], left.low, right[p].high);
                    mma<PT_BF16>(sums[p], left.high, right[p].low);
                    mma<PT_BF16>(sums[p], left.high, right[p].high);
                }
        }
        float *corner = &c.at[row * c.stride + col + 2 * n];
        PT_EACH (p, n_parts)
            if (p < n_present)
                PT_EACH (i, 4) {
                    float &to = corner[i / 2 * 8 * c.stride + p * part_cols + i % 2];
                    to = add ? to + sums[p][i] : sums[p][i];
                }
    }
}

/* Out of line, since a pass has up to a dozen products. */
static __device__ __attribute__((noinline)) void
multiply_lines(bool on_tensor_cores, pt_tile c, lines a, lines b, int depth, bool add)
{
    if (on_tensor_cores)
        multiply_on_tensor_cores(c, a, b, depth, add);
    else
        multiply_plainly(c, a, b, depth, add);
}

INLINE void team_product(const team *t, pt_tile c, pt_tile a, pt_tile b, bool add)
{
    team_sync();
    multiply_lines(t->on_tensor_cores, c, lines_of(a, !a.transposed), lines_of(b, b.transposed),
                   a.transposed ? a.rows : a.cols, add);
    team_sync();
}

} // namespace pt::recurrent
