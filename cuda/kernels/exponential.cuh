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

/* With `Fast` it errs by about 2^-22 absolutely. The hardware's own errs by 2^-11 of its result,
 * which a cap of 50 would magnify. */
template <bool Fast> PT_INLINE float hyperbolic_tangent(float x)
{
    return Fast ? 1 - 2 * reciprocal<true>(1 + exponential<true>(2 * x)) : tanhf(x);
}

/* The slope of tanh, from its value. A masked value of -INFINITY has a slope of 0. */
PT_INLINE float tangent_slope(float tangent)
{
    return fmaxf(1 - tangent * tangent, 0);
}

} // namespace pt
