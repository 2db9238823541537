/* Matrix products on tensor cores, by a warpgroup: four warps that hold 16 rows each.
 *
 * Hopper runs them asynchronously with wgmma, and other cards at once with mma.sync. Both spread a
 * matrix over the lanes in the same way, so a kernel is written once. It starts products, commits
 * them, and awaits them before it touches their sums. */
#pragma once

#include "kernels/reduce.cuh"
#include "kernels/shared_tiles.cuh"

namespace pt
{

constexpr int warpgroup_threads = 128, warpgroup_rows = 64;

/* One instruction sums over this many columns. */
constexpr int mma_depth = 16;

/* A thread's part of a matrix of 64 rows. Its element `i` lies in row sum_row(half_of(i)) and
 * column sum_col(i). Four neighbouring lanes share each row. */
template <int Cols> struct sums {
    static constexpr int count = Cols / 2;
    float at[count];
};

constexpr int lanes_per_row = 4;

PT_INLINE int half_of(int i)
{
    return i / 2 % 2;
}

PT_INLINE int sum_row(int half)
{
    return threadIdx.x % warpgroup_threads / warp_size * 16 +
           threadIdx.x % warp_size / lanes_per_row + 8 * half;
}

/* The column of element `i`, counted from that of element 0. */
PT_INLINE int col_offset(int i)
{
    return i / 4 * 8 + i % 2;
}

PT_INLINE int sum_col(int i)
{
    return threadIdx.x % lanes_per_row * 2 + col_offset(i);
}

/* The same elements in 16 bits, as the left factor of a product. */
template <int Cols> struct factor {
    uint32_t pairs[Cols / 4];
};

template <pt_dtype Type, int Cols> PT_INLINE factor<Cols> factor_of(const sums<Cols> &x)
{
    factor<Cols> pairs;
    PT_EACH (i, Cols / 4)
        pairs.pairs[i] = (Type == PT_F16 ? f16_pair : bf16_pair)(x.at[2 * i], x.at[2 * i + 1]);
    return pairs;
}

/* Loads four matrices of 8 by 8, each from the rows that eight lanes name. */
template <bool Transposed> PT_INLINE void load_matrices(uint32_t *to, const chunk &row)
{
#ifdef __CUDACC__
#define PT_LDMATRIX(order)                                                                         \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0, %1, %2, %3}, [%4];"       \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                              \
                 : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(&row)))                      \
                 : "memory")
    if constexpr (Transposed)
        PT_LDMATRIX(".trans");
    else
        PT_LDMATRIX("");
#else
    standin::load_matrices(to, &row, Transposed);
#endif
}

/* A warpgroup's 64 rows of a tile, as the left factor of a product. */
template <int Rows, int Cols> struct tile_rows {
    shared_tile<Rows, Cols> *tile;
    int first;

    /* Reads `mma_depth` columns into four registers. */
    __device__ __forceinline__ void load(uint32_t *to, int col) const
    {
        int warp = threadIdx.x % warpgroup_threads / warp_size, lane = threadIdx.x % warp_size;
        load_matrices<false>(to, tile->at(first + 16 * warp + lane % 16, col + lane / 16 * 8));
    }
};

template <int Rows, int Cols> PT_INLINE factor<Cols> factor_of(tile_rows<Rows, Cols> rows)
{
    factor<Cols> pairs;
    PT_EACH (step, Cols / mma_depth)
        rows.load(pairs.pairs + 4 * step, step * mma_depth);
    return pairs;
}

} // namespace pt

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "kernels/wgmma.cuh"
#else
#include "kernels/mma_sync.cuh"
#endif

namespace pt
{

/* Starts out = a·bᵀ, where `a` is a factor or a tile's rows. */
template <pt_dtype Type, int Cols, int Depth, typename Left>
PT_INLINE void start_dots(sums<Cols> &out, const Left &a, shared_tile<Cols, Depth> &b)
{
    begin_products(out);
    PT_EACH (step, Depth / mma_depth) {
        if (step == 0)
            multiply_by_transpose<Type, false>(out, a, b, step);
        else
            multiply_by_transpose<Type, true>(out, a, b, step);
    }
    commit_products();
}

/* Starts out += weights·b, for b's columns from panel `first_panel` on. */
template <pt_dtype Type, int Cols, int Depth, int Width>
PT_INLINE void start_weighted_sums(sums<Cols> &out, factor<Depth> weights,
                                   shared_tile<Depth, Width> &b, int first_panel = 0)
{
    pin(weights);
    begin_products(out);
    PT_EACH (step, Depth / mma_depth)
        multiply<Type>(out, weights.pairs + 4 * step, b, step, first_panel);
    commit_products();
}

} // namespace pt
