/* Maps a matrix over threads without a division: x runs along a row, and y down the rows. */
#pragma once

#include "kernels/launch.cuh"
#include "kernels/reduce.cuh"

#define PT_RETURN_IF_FAILED(call)                                                                  \
    do {                                                                                           \
        if (cudaError_t failure = (call); failure != cudaSuccess)                                  \
            return failure;                                                                        \
    } while (0)

/* Picks among the instances of a kernel whose template takes two flags. */
// NOLINTBEGIN(bugprone-macro-parentheses): `kernel` is a template's name.
#define PT_VARIANT(kernel, first, second)                                                          \
    ((first)    ? (second) ? kernel<true, true> : kernel<true, false>                              \
        : (second) ? kernel<false, true>                                                           \
                : kernel<false, false>)
// NOLINTEND(bugprone-macro-parentheses)

namespace pt
{

constexpr int block_threads = 256;
constexpr int64_t most_blocks_x = INT32_MAX, most_blocks_y = 65535;

struct extent {
    int64_t rows, cols;
    int cols_per_thread = pack_size;
};

/* Launches a kernel that loops with the macros below. Over a single row it needs only PT_EACH_COL.
 * An empty extent launches nothing. */
template <typename Kernel, typename... Arguments>
cudaError_t launch_over(const queue &q, Kernel kernel, extent size, Arguments... arguments)
{
    if (size.rows == 0 || size.cols == 0)
        return cudaSuccess;
    int64_t across = pt_ceil_div(size.cols, size.cols_per_thread);
    unsigned width = team_size(across, size.rows == 1 ? block_threads : warp_size);
    dim3 block(width, (unsigned)pt_min(block_threads / width, size.rows));
    dim3 grid((unsigned)pt_min(pt_ceil_div(across, block.x), most_blocks_x),
              (unsigned)pt_min(pt_ceil_div(size.rows, block.y), most_blocks_y));
    return launch(q, kernel, grid, block, 0, arguments...);
}

#define PT_EACH_ROW(row, rows)                                                                     \
    for (int64_t row = (int64_t)blockIdx.y * blockDim.y + threadIdx.y; (row) < (rows);             \
         (row) += (int64_t)gridDim.y * blockDim.y)

/* The first column of each of this thread's runs of `width` columns. */
#define PT_EACH_COL(col, cols, width)                                                              \
    for (int64_t col = ((int64_t)blockIdx.x * blockDim.x + threadIdx.x) * (width); (col) < (cols); \
         (col) += (int64_t)gridDim.x * blockDim.x * (width))

} // namespace pt
