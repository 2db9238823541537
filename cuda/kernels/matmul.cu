/* A plain tiled matrix product, for any types, strides and alignment. */
#include "kernels/matmul.h"

#include "kernels/launch.cuh"
#include "kernels/pack.cuh"

namespace pt
{
namespace
{

/* A block of side × side threads makes a square tile, of which each holds a patch × patch. */
constexpr int side = 8, patch = 8, tile = side * patch, depth = 32;
constexpr int64_t max_blocks = 1 << 20;

__device__ float element(const pt_matrix &m, int64_t row, int64_t col)
{
    if (row >= m.rows || col >= m.cols)
        return 0;
    return load_one(row_of(m, row), col);
}

__device__ void store(const pt_matmul_op &op, int64_t row, int64_t col, float sum)
{
    if (row >= op.out.rows || col >= op.out.cols)
        return;
    sum = sum * pt_scale_of(op.scale) + element(op.bias, 0, col) + element(op.addend, row, col);
    store_one(row_of(op.out, row), col, sum);
}

/* A panel is indexed by the summed dimension first. The odd width spreads a column over the
 * banks. */
using panel = float[depth][tile + 1];

/* Neighbouring threads read neighbouring addresses, whichever way the sum runs through `m`. */
__device__ void load_panel(panel &to, const pt_matrix &m, bool sums_rows, int64_t first,
                           int64_t first_k)
{
    for (int at = threadIdx.x; at < depth * tile; at += side * side) {
        int k = sums_rows ? at / tile : at % depth, i = sums_rows ? at % tile : at / depth;
        to[k][i] =
            sums_rows ? element(m, first_k + k, first + i) : element(m, first + i, first_k + k);
    }
}

__device__ void multiply_tile(const pt_matmul_op &op, int64_t first_row, int64_t first_col)
{
    __shared__ panel a, b;
    int y = threadIdx.x / side, x = threadIdx.x % side;
    int64_t n_terms = op.transpose_a ? op.a.rows : op.a.cols;
    float sums[patch][patch] = {};
    for (int64_t first_k = 0; first_k < n_terms; first_k += depth) {
        load_panel(a, op.a, op.transpose_a, first_row, first_k);
        load_panel(b, op.b, !op.transpose_b, first_col, first_k);
        __syncthreads();
        for (int k = 0; k < depth; k++)
            for (int i = 0; i < patch; i++)
                for (int j = 0; j < patch; j++)
                    sums[i][j] += a[k][i * side + y] * b[k][j * side + x];
        __syncthreads();
    }
    for (int i = 0; i < patch; i++)
        for (int j = 0; j < patch; j++)
            store(op, first_row + i * side + y, first_col + j * side + x, sums[i][j]);
}

__global__ void multiply(pt_matmul_op op, int64_t n_tiles, int64_t n_across)
{
    for (int64_t t = blockIdx.x; t < n_tiles; t += gridDim.x)
        multiply_tile(op, t / n_across * tile, t % n_across * tile);
}

} // namespace

cudaError_t tiled_matmul(const queue &q, const pt_matmul_op &op)
{
    int64_t n_across = pt_ceil_div(op.out.cols, tile);
    int64_t n_tiles = pt_ceil_div(op.out.rows, tile) * n_across;
    return launch(q, multiply, static_cast<unsigned>(pt_min(n_tiles, max_blocks)), side * side, 0,
                  op, n_tiles, n_across);
}

} // namespace pt
