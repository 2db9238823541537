/* Maps runs of columns over teams of threads, for the kernels that sum along a run. */
#pragma once

#include "kernels/grid.cuh"

/* The first column of each of this thread's packs, or batches of packs, in its team's run. */
#define PT_EACH_PACK(col, run, batch)                                                              \
    for (uint32_t col = threadIdx.x * pack_size; (col) < (run).count;                              \
         (col) += blockDim.x * pack_size * (batch))

namespace pt
{

/* The packs that a thread takes of a long run, and so can keep in flight. */
constexpr int team_batch = 4;

/* Launches a team for each run, and as many in a block as fit. */
template <typename Kernel, typename... Arguments>
cudaError_t launch_teams(const queue &q, Kernel kernel, int64_t n_runs, int64_t width,
                         Arguments... arguments)
{
    if (n_runs == 0)
        return cudaSuccess;
    /* Short runs take a thread for each pack, so that a warp's loads are contiguous. */
    int64_t n_packs = pt_ceil_div(width, pack_size);
    unsigned team = team_size(pt_max(pt_min(n_packs, warp_size), pt_ceil_div(n_packs, team_batch)),
                              block_threads);
    dim3 block(team, block_threads / team);
    return launch(q, kernel, (unsigned)pt_ceil_div(n_runs, block.y), block, 0, arguments...);
}

/* The run that launch_teams() gives this thread's team, where each row has `runs_per_row`. */
struct run_of_team {
    int64_t row, index, width;
    bool exists;

    __device__ __forceinline__ run_of_team(int64_t rows, int64_t runs_per_row, int64_t cols)
    {
        int64_t run = (int64_t)blockIdx.x * blockDim.y + threadIdx.y;
        row = run / runs_per_row;
        index = run % runs_per_row;
        width = cols;
        exists = row < rows;
    }

    /* The span is empty past the last run, so that a team without work reaches every barrier. */
    template <bool Fast> __device__ __forceinline__ span in(const pt_matrix &m) const
    {
        return part_of(row_of<Fast>(m, row), index * width, row < m.rows ? width : 0);
    }
};

} // namespace pt
