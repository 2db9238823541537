/* Tiles of 16-bit matrices in shared memory, and the asynchronous copies that fill them. */
#pragma once

#include "kernels/pack.cuh"

namespace pt
{

extern __shared__ __align__(1024) unsigned char dynamic_shared[];

/* A tile is stored as panels of 64 columns, and a panel's row is eight chunks of 16 bytes. */
constexpr int panel_cols = 64, chunk_cols = 8, panel_chunks = panel_cols / chunk_cols;

using chunk = narrow_floats<chunk_cols>;

/* Each row permutes its chunks by its own number, so that eight rows of one column lie in different
 * banks. This is the 128-byte swizzle that wgmma reads. */
template <int Rows, int Cols> struct alignas(1024) shared_tile {
    chunk panels[Cols / panel_cols][Rows][panel_chunks];

    __device__ __forceinline__ chunk &at(int row, int col)
    {
        return panels[col / panel_cols][row][(col / chunk_cols ^ row) % panel_chunks];
    }
};

/* One head over one sequence, in global memory. Rows start at multiples of 16 bytes. */
struct head_view {
    uint16_t *data;
    int stride, n_rows, width;

    __device__ __forceinline__ uint16_t *at(int row, int col) const
    {
        return data + int64_t{row} * stride + col;
    }
};

/* Writes zeros, and reads nothing, unless the source `exists`. */
PT_INLINE void start_copy(chunk &to, const void *from, bool exists)
{
#ifdef __CUDACC__
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(&to))), "l"(from),
                   "r"(exists ? 16 : 0)
                 : "memory");
#else
    standin::start_copy(&to, exists ? static_cast<const chunk *>(from) : nullptr);
#endif
}

/* Closes the group of copies that this thread has started since the last call. */
PT_INLINE void commit_copies()
{
#ifdef __CUDACC__
    asm volatile("cp.async.commit_group;" ::: "memory");
#else
    standin::commit_copies();
#endif
}

/* A barrier of the block, after which all copies but the newest `Pending` groups can be read. */
template <int Pending> PT_INLINE void await_copies()
{
#ifdef __CUDACC__
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#else
    standin::await_copies(Pending);
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    __syncthreads();
}

/* The whole block fills a tile from `first_row` on, with zeros past the head's edges. */
template <int Threads, int Rows, int Cols>
PT_INLINE void start_tile_copy(shared_tile<Rows, Cols> &to, const head_view &from, int first_row)
{
    constexpr int rows_at_once = Threads / panel_chunks;
    int row = threadIdx.x / panel_chunks, col = threadIdx.x % panel_chunks * chunk_cols;
    int slot = (threadIdx.x ^ row) % panel_chunks, rows_left = from.n_rows - first_row - row;
    const uint16_t *source = from.at(first_row + row, col);
    PT_EACH (i, (Rows + rows_at_once - 1) / rows_at_once) {
        int below = i * rows_at_once;
        PT_EACH (panel, Cols / panel_cols)
            if (Rows % rows_at_once == 0 || row + below < Rows)
                start_copy(to.panels[panel][row + below][slot], source + panel * panel_cols,
                           below < rows_left && panel * panel_cols + col < from.width);
        source += int64_t{rows_at_once} * from.stride;
    }
}

/* Calls use(stage) for each of `n_steps` steps, while fetch(stage) copies what later steps need into
 * a ring of stages. Copies that were started before have arrived when begin() is called. */
template <int Stages, int Lag, typename Fetch, typename Begin, typename Use>
PT_INLINE void run_pipeline(int n_steps, Fetch fetch, Begin begin, Use use)
{
    constexpr int ahead = Stages - 1 - Lag;
    commit_copies();
    PT_EACH (stage, ahead) {
        if (stage < n_steps)
            fetch(stage);
        commit_copies();
    }
    await_copies<ahead>();
    begin();
    PT_UNROLL(1)
    for (int left = n_steps, stage = 0, spent = ahead; left > 0; left--) {
        await_copies<ahead - 1>();
        if (left > ahead)
            fetch(spent);
        commit_copies();
        use(stage);
        spent = spent == Stages - 1 ? 0 : spent + 1;
        stage = stage == Stages - 1 ? 0 : stage + 1;
    }
}

} // namespace pt
