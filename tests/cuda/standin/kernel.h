/* Included ahead of a .cu file, it lets g++ compile that for the stand-in runtime. */
#pragma once

#include <cmath>
#include <cstring>
#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <math.h>
#include <type_traits>

#include "fibers.h"
#include "tensor_cores.h"

#undef __shared__
#define __shared__ thread_local
#ifdef __clang__ /* clang only lints this, and takes no template argument in that attribute. */
#define __launch_bounds__(...)
#else
#define STANDIN_FIRST(first, ...) (first)
#define __launch_bounds__(...)                                                                     \
    __attribute__((patchable_function_entry((STANDIN_FIRST(__VA_ARGS__, 0) + 31) / 32)))
#endif
#define cudaLaunchKernelEx standin::launch_kernel

namespace standin
{

template <typename... Parameters, typename... Arguments>
cudaError_t launch_kernel(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                          Arguments &&...arguments)
{
    static_assert((std::is_trivially_copyable_v<Parameters> && ...));
    return [&](Parameters... values) {
        const auto bound = [values...](void (*function)(Parameters...)) { function(values...); };
        const auto invoke = [](const void *function, const void *frozen) {
            (*static_cast<decltype(&bound)>(frozen))(
                reinterpret_cast<void (*)(Parameters...)>(const_cast<void *>(function)));
        };
        return launch(*config,
                      {reinterpret_cast<const void *>(kernel), invoke, &bound, sizeof bound});
    }(arguments...);
}

template <typename To, typename From> To bits_as(From from)
{
    To to = {};
    memcpy(static_cast<void *>(&to), &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

/* From a lane of the caller's group of `width`; outside the group, the caller's own value. */
template <typename T> T shuffle(unsigned mask, T value, int from, int width)
{
    static_assert(sizeof value <= 8);
    const int lane = lane_id(), source = from >= 0 && from / width == lane / width ? from : lane;
    return bits_as<T>(meet_warp(mask, bits_as<uint64_t>(value)).of[source]);
}

/* Floating-point atomics are left out on purpose: their order would change results. */
template <typename T> T exchange(T *address, T value)
{
    static_assert(std::is_integral_v<T>);
    const T old = *address;
    *address = value;
    return old;
}

} // namespace standin

constexpr int warpSize = 32;

inline void __syncthreads(int line = __builtin_LINE())
{
    standin::meet_block(false, line);
}

inline int __syncthreads_count(int vote, int line = __builtin_LINE())
{
    return standin::meet_block(vote, line);
}

inline int __syncthreads_or(int vote, int line = __builtin_LINE())
{
    return standin::meet_block(vote, line) > 0;
}

inline void __syncwarp(unsigned mask = ~0U)
{
    standin::meet_warp(mask, 0);
}

inline unsigned __ballot_sync(unsigned mask, int vote)
{
    const standin::warp_values &votes = standin::meet_warp(mask, vote != 0);
    unsigned ballot = 0;
    for (int lane = 0; lane < warpSize; lane++)
        ballot |= unsigned{votes.of[lane] == 1} << lane;
    return ballot;
}

inline int __any_sync(unsigned mask, int vote)
{
    return __ballot_sync(mask, vote) != 0;
}

inline int __all_sync(unsigned mask, int vote)
{
    return __ballot_sync(mask, !vote) == 0;
}

template <typename T> T __shfl_sync(unsigned mask, T value, int lane, int width = warpSize)
{
    return standin::shuffle(mask, value, (standin::lane_id() & -width) | (lane & (width - 1)),
                            width);
}

template <typename T> T __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize)
{
    return standin::shuffle(mask, value, standin::lane_id() ^ flip, width);
}

template <typename T> T __shfl_down_sync(unsigned mask, T value, int by, int width = warpSize)
{
    return standin::shuffle(mask, value, standin::lane_id() + by, width);
}

template <typename T> T __shfl_up_sync(unsigned mask, T value, int by, int width = warpSize)
{
    return standin::shuffle(mask, value, standin::lane_id() - by, width);
}

template <typename T> T __ldg(const T *address)
{
    return *address;
}

// clang-format off
template <typename T> T min(T a, T b) { return b < a ? b : a; }
template <typename T> T max(T a, T b) { return a < b ? b : a; }
template <typename T, typename U> T atomicAdd(T *at, U x) { return standin::exchange<T>(at, *at + x); }
template <typename T, typename U> T atomicMin(T *at, U x) { return standin::exchange(at, min<T>(*at, x)); }
template <typename T, typename U> T atomicMax(T *at, U x) { return standin::exchange(at, max<T>(*at, x)); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline unsigned __float_as_uint(float x) { return standin::bits_as<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return standin::bits_as<float>(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __fdividef(float a, float b) { return a / b; }
// clang-format on

/* glibc declares these names, and does not export them. */
#define __expf expf
#define __logf logf
