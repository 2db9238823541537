/* Moving neighbouring elements between memory and fp32 registers, 16 bytes at a time.
 *
 * Loads and stores take fp32, bf16 or fp16 at any address and length, and decide at run time. With
 * `Fast`, the caller promises is_fast() and they are one instruction, which the compiler can issue
 * early. */
#pragma once

#include <cuda_runtime.h>

#include "context.h"

#define PT_INLINE static __device__ __forceinline__

#ifdef __CUDA_ARCH__
#define PT_PRAGMA(text) _Pragma(#text)
#define PT_UNROLL(count) PT_PRAGMA(unroll count)
#else
#define PT_UNROLL(count)
#endif

/* The loop is unrolled, since an array that is indexed at run time does not stay in registers. */
// NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is declared here.
#define PT_EACH(i, count) PT_UNROLL(count) for (int i = 0; i < (count); i++)

namespace pt
{

constexpr int pack_size = 8;

template <int N> struct alignas(16) floats {
    float at[N];
};
using pack = floats<pack_size>;

template <int N> struct alignas(2 * N) packed_floats {
    uint32_t pairs[N / 2];
};

/* Part of a row. Past `count`, loads give a filler and stores do nothing. */
struct span {
    void *data;
    int64_t count;
    pt_dtype dtype;
};

/* Whether the matrix, if present, is bf16 in whole aligned packs. */
inline bool is_fast(const pt_matrix &m)
{
    return !m.rows || (m.dtype == PT_BF16 && (uintptr_t)m.data % 16 == 0 &&
                       m.cols % pack_size == 0 && (m.rows == 1 || m.stride % pack_size == 0));
}

template <typename... Matrices> bool all_fast(const Matrices &...matrices)
{
    return (is_fast(matrices) && ...);
}

/* pt_offset() would not do: after it, the compiler no longer knows that the memory is global. */
PT_INLINE void *address_of(span s, int64_t col)
{
    return (char *)s.data + col * (s.dtype == PT_F32 ? 4 : 2);
}

PT_INLINE span part_of(span s, int64_t first, int64_t count)
{
    return {.data = address_of(s, first), .count = count, .dtype = s.dtype};
}

/* Returns a row, which is empty if the matrix is absent or has no such row. */
template <bool Fast = false> PT_INLINE span row_of(const pt_matrix &m, int64_t row)
{
    return part_of({.data = m.data, .count = 0, .dtype = Fast ? PT_BF16 : m.dtype}, row * m.stride,
                   row < m.rows ? m.cols : 0);
}

PT_INLINE uint32_t bf16_pair(float low, float high)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return pt_f32_to_bf16(low) | (uint32_t)pt_f32_to_bf16(high) << 16;
#endif
}

PT_INLINE uint32_t f16_pair(float low, float high)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return pt_f32_to_f16(low) | (uint32_t)pt_f32_to_f16(high) << 16;
#endif
}

PT_INLINE float widen_f16(uint16_t bits)
{
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    return pt_f16_to_f32(bits);
#endif
}

PT_INLINE float load_one(span s, int64_t col)
{
    if (s.dtype == PT_F32)
        return ((const float *)s.data)[col];
    uint16_t bits = ((const uint16_t *)s.data)[col];
    return s.dtype == PT_F16 ? widen_f16(bits) : pt_bf16_to_f32(bits);
}

PT_INLINE void store_one(span s, int64_t col, float value)
{
    if (s.dtype == PT_F32)
        ((float *)s.data)[col] = value;
    else
        ((uint16_t *)s.data)[col] =
            (uint16_t)(s.dtype == PT_F16 ? f16_pair(value, 0) : bf16_pair(value, 0));
}

template <int N> PT_INLINE floats<N> to_fp32(packed_floats<N> bits, pt_dtype dtype)
{
    floats<N> values;
    if (dtype == PT_F16) {
        PT_EACH (i, N)
            values.at[i] = widen_f16((uint16_t)(bits.pairs[i / 2] >> i % 2 * 16));
        return values;
    }
    PT_EACH (i, N / 2) {
        values.at[2 * i] = __uint_as_float(bits.pairs[i] << 16);
        values.at[2 * i + 1] = __uint_as_float(bits.pairs[i] & 0xffff0000);
    }
    return values;
}

template <int N> PT_INLINE packed_floats<N> to_16_bits(floats<N> values, pt_dtype dtype)
{
    packed_floats<N> bits;
    if (dtype == PT_F16) {
        PT_EACH (i, N / 2)
            bits.pairs[i] = f16_pair(values.at[2 * i], values.at[2 * i + 1]);
        return bits;
    }
    PT_EACH (i, N / 2)
        bits.pairs[i] = bf16_pair(values.at[2 * i], values.at[2 * i + 1]);
    return bits;
}

template <int N> PT_INLINE bool is_whole_and_aligned(span s, int64_t col)
{
    return col + N <= s.count &&
           ((uintptr_t)address_of(s, col) & (s.dtype == PT_F32 ? 15 : 2 * N - 1)) == 0;
}

/* With `Fast`, `filler` is a value that bf16 holds. */
template <bool Fast = false, int N = pack_size>
PT_INLINE floats<N> load(span s, int64_t col, float filler = 0)
{
    const void *from = address_of(s, col);
    if (Fast) {
        packed_floats<N> bits;
        PT_EACH (i, N / 2)
            bits.pairs[i] = __float_as_uint(filler) | __float_as_uint(filler) >> 16;
        if (col < s.count)
            bits = *(const packed_floats<N> *)from;
        return to_fp32(bits, PT_BF16);
    }
    if (is_whole_and_aligned<N>(s, col))
        return s.dtype == PT_F32 ? *(const floats<N> *)from
                                 : to_fp32(*(const packed_floats<N> *)from, s.dtype);
    floats<N> values;
    int count = (int)pt_max(0, pt_min(s.count - col, N));
    PT_EACH (i, N)
        values.at[i] = i < count ? load_one(part_of(s, col, count), i) : filler;
    return values;
}

template <bool Fast = false, int N> PT_INLINE void store(span s, int64_t col, floats<N> values)
{
    if (col >= s.count)
        return;
    if (!Fast && !is_whole_and_aligned<N>(s, col)) {
        int count = (int)pt_min(s.count - col, N);
        PT_EACH (i, N)
            if (i < count)
                store_one(part_of(s, col, count), i, values.at[i]);
    } else if (Fast || s.dtype != PT_F32) {
        *(packed_floats<N> *)address_of(s, col) = to_16_bits(values, Fast ? PT_BF16 : s.dtype);
    } else {
        *(floats<N> *)address_of(s, col) = values;
    }
}

/* Starts a pack on its way to the cache, at no cost in registers. */
PT_INLINE void prefetch([[maybe_unused]] span s, [[maybe_unused]] int64_t col)
{
#ifdef __CUDA_ARCH__
    if (col < s.count)
        asm volatile("prefetch.global.L2 [%0];"
                     :
                     : "l"(__cvta_generic_to_global(address_of(s, col))));
#endif
}

PT_INLINE pack operator+(pack a, pack b)
{
    PT_EACH (i, pack_size)
        a.at[i] += b.at[i];
    return a;
}

PT_INLINE pack operator*(pack a, pack b)
{
    PT_EACH (i, pack_size)
        a.at[i] *= b.at[i];
    return a;
}

PT_INLINE pack operator*(pack a, float factor)
{
    PT_EACH (i, pack_size)
        a.at[i] *= factor;
    return a;
}

} // namespace pt
