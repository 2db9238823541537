/* The two products that attention is made of, on tiles of 64 by 64 in fp32.
 *
 * A block is 16 by 16 threads, and each holds a patch of 4 by 4 in registers. Every thread of the
 * block calls each function here that takes the scratch. Such a function waits before it overwrites
 * what others may still be reading, so they can be called in any order. */
#pragma once

#include "kernels/pack.cuh"

namespace pt::tiles
{

constexpr int side = 64, lanes = 16, n_threads = lanes * lanes;

using quad = floats<4>;
using patch = float[4][4];

/* The spare quad starts each row four banks after the last, so no access here has a conflict. */
using tile = quad[side][lanes + 1];

struct scratch {
    tile left, right;
    floats<lanes + 4> per_row[side];
};

/* Up to 64 rows of one head. */
struct strip {
    void *data;
    int64_t stride;
    int n_rows, width;
    pt_dtype dtype;
    bool packed; /* Every row is made of whole, aligned runs of four elements. */
};

PT_INLINE int lane()
{
    return threadIdx.x % lanes;
}

PT_INLINE int patch_row(int i)
{
    return threadIdx.x / lanes * 4 + i;
}

/* Returns a column of a patch of dot products. A patch of weighted sums has four adjacent columns
 * instead. */
PT_INLINE int patch_col(int j)
{
    return lane() + lanes * j;
}

PT_INLINE span row_in(const strip &s, int row)
{
    return {.data = pt_offset(s.data, row * s.stride * (s.dtype == PT_F32 ? 4 : 2)),
            .count = row < s.n_rows ? s.width : 0,
            .dtype = s.dtype};
}

/* All four loads are in flight before the first is needed. */
template <typename Quad> PT_INLINE void fetch(Quad (&quads)[4], const strip &from, int col)
{
    PT_EACH (i, 4)
        if (patch_row(i) < from.n_rows && col < from.width)
            quads[i] = ((const Quad *)from.data)[patch_row(i) * (from.stride >> 2) + (col >> 2)];
}

/* Copies 64 columns, with zeros wherever the strip has ended. */
PT_INLINE void stage(tile &to, const strip &from, int first_col)
{
    int col = first_col + 4 * lane();
    if (from.packed && from.dtype != PT_F32) {
        packed_floats<4> quads[4] = {};
        fetch(quads, from, col);
        PT_EACH (i, 4)
            to[patch_row(i)][lane()] = to_fp32(quads[i], from.dtype);
    } else if (from.packed) {
        quad quads[4] = {};
        fetch(quads, from, col);
        PT_EACH (i, 4)
            to[patch_row(i)][lane()] = quads[i];
    } else {
        PT_UNROLL(1)
        for (int i = 0; i < 4; i++) {
            span row = row_in(from, patch_row(i));
            quad values;
            PT_EACH (j, 4)
                values.at[j] = col + j < row.count ? load_one(row, col + j) : 0;
            to[patch_row(i)][lane()] = values;
        }
    }
}

PT_INLINE void add_dots(patch &sums, const scratch &s, int step)
{
    PT_EACH (j, 4) {
        quad right = s.right[patch_col(j)][step];
        PT_EACH (i, 4) {
            quad left = s.left[patch_row(i)][step];
            PT_EACH (k, 4)
                sums[i][j] += left.at[k] * right.at[k];
        }
    }
}

/* sums += a·bᵀ, over the whole width. */
PT_INLINE void dot_rows(patch &sums, scratch &s, const strip &a, const strip &b)
{
    PT_UNROLL(1)
    for (int first = 0; first < a.width; first += side) {
        __syncthreads();
        stage(s.left, a, first);
        stage(s.right, b, first);
        __syncthreads();
        int n_cols = patch_row(0) >= a.n_rows ? 0 : a.width - first < side ? a.width - first : side;
        PT_UNROLL(1)
        for (int step = 0; step < (n_cols + 3) / 4; step++)
            add_dots(sums, s, step);
    }
}

PT_INLINE void add_weighted(patch &sums, const scratch &s, int step)
{
    PT_EACH (i, 4) {
        quad weights = s.left[patch_row(i)][step];
        PT_EACH (k, 4) {
            quad right = s.right[4 * step + k][lane()];
            PT_EACH (j, 4)
                sums[i][j] += weights.at[k] * right.at[j];
        }
    }
}

/* sums += weights·b, for the N tiles of b's columns from `first_col`. */
template <int N>
PT_INLINE void weigh_rows(patch (&sums)[N], scratch &s, const patch &weights, const strip &b,
                          int first_col)
{
    __syncthreads();
    PT_EACH (i, 16)
        s.left[patch_row(i / 4)][patch_col(i % 4) / 4].at[lane() % 4] = weights[i / 4][i % 4];
    PT_EACH (n, N) {
        int first = first_col + n * side;
        if (n > 0)
            __syncthreads();
        stage(s.right, b, first);
        __syncthreads();
        int n_rows = first + 4 * lane() < b.width ? b.n_rows : 0;
        PT_UNROLL(1)
        for (int step = 0; step < (n_rows + 3) / 4; step++)
            add_weighted(sums[n], s, step);
    }
}

/* Combines the values of the 16 threads that share each row, and gives them all the result. */
template <typename Combine>
PT_INLINE void reduce_rows(float (&values)[4], scratch &s, Combine combine)
{
    __syncthreads();
    PT_EACH (i, 4)
        s.per_row[patch_row(i)].at[lane()] = values[i];
    __syncthreads();
    PT_EACH (i, 4) {
        values[i] = s.per_row[patch_row(i)].at[0];
        PT_EACH (other, lanes - 1)
            values[i] = combine(values[i], s.per_row[patch_row(i)].at[other + 1]);
    }
}

/* Writes what weigh_rows() summed. A loop can index a tile as it cannot registers, which keeps the
 * code small. */
template <int N>
PT_INLINE void store_sums(const strip &to, scratch &s, const patch (&sums)[N], int first_col)
{
    __syncthreads();
    PT_EACH (n, N) {
        PT_EACH (i, 4)
            s.left[patch_row(i)][lane()] = {
                {sums[n][i][0], sums[n][i][1], sums[n][i][2], sums[n][i][3]}};
        PT_UNROLL(1)
        for (int i = 0; i < 4; i++)
            store(row_in(to, patch_row(i)), first_col + n * side + 4 * lane(),
                  s.left[patch_row(i)][lane()]);
    }
}

} // namespace pt::tiles
