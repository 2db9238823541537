/* Exponentials and reciprocals. The library's are good to fp32's last bits, but too slow to keep up
 * with memory in bf16; `Fast` takes the hardware's, which lose a few bits that bf16 does not hold.
 */
#pragma once

#include "kernels/pack.cuh"

namespace pt
{

/* This always takes the hardware's approximation. */
PT_INLINE float power_of_two(float x)
{
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return exp2f(x);
#endif
}

template <bool Fast> PT_INLINE float exponential(float x)
{
    return Fast ? power_of_two(x * (float)M_LOG2E) : expf(x);
}

template <bool Fast> PT_INLINE float reciprocal(float x)
{
#ifdef __CUDA_ARCH__
    if (Fast) {
        asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
        return x;
    }
#endif
    return 1 / x;
}

} // namespace pt
