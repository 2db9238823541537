/* The tensor cores' instruction that a single warp runs, on every card. */
#pragma once

#include "kernels/pack.cuh"

namespace pt
{

/* d (16 by 8) += a (16 by 16) · b (16 by 8) */
template <pt_dtype Type> PT_INLINE void mma(float *d, const uint32_t *a, const uint32_t *b)
{
#ifdef __CUDACC__
#define PT_MMA(type)                                                                               \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, "           \
        "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                            \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                           \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if constexpr (Type == PT_F16)
        PT_MMA("f16");
    else
        PT_MMA("bf16");
#else
    standin::mma(d, a, b, Type == PT_F16);
#endif
}

} // namespace pt
