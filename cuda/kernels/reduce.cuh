/* Sums and maxima across threads, in an order that the block's shape fixes. Every thread that takes
 * part gets the same bits. */
#pragma once

#include "kernels/pack.cuh"

namespace pt
{

constexpr int warp_size = 32, most_threads = 1024;

struct plus {
    template <typename T> __device__ T operator()(T a, T b) const
    {
        return a + b;
    }
};

/* This maximum ignores a NaN. */
struct larger {
    __device__ float operator()(float a, float b) const
    {
        return fmaxf(a, b);
    }
};

template <typename T> PT_INLINE T exchange(T value, int distance)
{
    return __shfl_xor_sync(0xffffffff, value, distance);
}

/* A pair is reduced with the barriers of a single sum. */
struct two_sums {
    float first, second;
};

PT_INLINE two_sums operator+(two_sums a, two_sums b)
{
    return {.first = a.first + b.first, .second = a.second + b.second};
}

PT_INLINE two_sums exchange(two_sums value, int distance)
{
    return {.first = exchange(value.first, distance), .second = exchange(value.second, distance)};
}

/* Reduces over each group of `lanes` neighbours, a power of two. The whole warp must call it. */
template <typename T, typename Combine = plus>
PT_INLINE T warp_reduce(T value, Combine combine = {}, int lanes = warp_size)
{
    PT_EACH (step, 5)
        if (1 << step < lanes)
            value = combine(value, exchange(value, 1 << step));
    return value;
}

/* A team is the threads of a block that share threadIdx.y: a power of two within a warp, or whole
 * warps. This is the smallest with `wanted` threads, up to `most`. */
inline unsigned team_size(int64_t wanted, int most)
{
    if (wanted > warp_size)
        return (unsigned)pt_min(pt_round_up(wanted, warp_size), most);
    unsigned size = 1;
    while (size < wanted)
        size *= 2;
    return size;
}

/* Reduces over each team. The whole block, which is whole warps, must call it. */
template <typename T, typename Combine = plus>
PT_INLINE T team_reduce(T value, Combine combine = {}, T neutral = {})
{
    __shared__ T of_warp[most_threads / warp_size];
    if (blockDim.x < warp_size)
        return warp_reduce(value, combine, (int)blockDim.x);
    value = warp_reduce(value, combine);
    if (blockDim.x == warp_size)
        return value;
    unsigned n_warps = blockDim.x / warp_size, lane = threadIdx.x % warp_size;
    T *of_team = &of_warp[(size_t)threadIdx.y * n_warps];
    __syncthreads(); /* The last call's readers are done. */
    if (lane == 0)
        of_team[threadIdx.x / warp_size] = value;
    __syncthreads();
    return warp_reduce(lane < n_warps ? of_team[lane] : neutral, combine);
}

} // namespace pt
