/* Vectors of the width that this file is being compiled for, and rows of any type as vectors. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "base/count.h"
#include "device/matrix.h"

/* PANEL_VECTORS is how many vectors wide a product's tile can be and still stay in registers. */
#if defined(__AVX512F__)
#define X86(name) _mm512_##name
#define ISA_NAME "AVX-512"
enum { LANES = 16, PANEL_VECTORS = 4 };
#elif defined(__AVX2__)
#define X86(name) _mm256_##name
#define ISA_NAME "AVX2"
enum { LANES = 8, PANEL_VECTORS = 2 };
#elif defined(__aarch64__)
#define ISA_NAME "NEON"
enum { LANES = 4, PANEL_VECTORS = 4 };
#else
#define ISA_NAME "SSE2"
enum { LANES = 4, PANEL_VECTORS = 2 };
#endif

/* GCC finds the instructions for a minimum, a maximum and fp16 only by name. */
#if defined(X86)
#include <immintrin.h>
#endif

/* With a sanitiser's checks on every access, unrolled code takes minutes to compile. */
#if defined(PT_ROLLED_LOOPS)
#define INLINE static inline
#define UNROLLED
#define UNROLLED_BY_4
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define UNROLLED_BY_4 _Pragma("GCC unroll 4")
#endif

/* Calls an inline function with a constant type as its first argument. */
#define FOR_TYPE(dtype, function, ...)                                                             \
    ((dtype) == PT_F32    ? function(PT_F32, __VA_ARGS__)                                          \
     : (dtype) == PT_BF16 ? function(PT_BF16, __VA_ARGS__)                                         \
                          : function(PT_F16, __VA_ARGS__))

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef uint16_t half_vec __attribute__((vector_size(2 * LANES)));
typedef long long x86_half_vec __attribute__((vector_size(2 * LANES)));

/* The same vectors at any element's address. */
typedef vec loose_vec __attribute__((aligned(4)));
typedef half_vec loose_half_vec __attribute__((aligned(2)));

INLINE vec splat(float value)
{
    return value - (vec){0}; /* Unlike adding zero, this changes nothing and costs nothing. */
}

INLINE ivec lane_numbers(void)
{
    static const int32_t counting[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ivec numbers;
    memcpy(&numbers, counting, sizeof numbers);
    return numbers;
}

INLINE vec choose(ivec condition, vec yes, vec no)
{
    return (vec)((condition & (ivec)yes) | (~condition & (ivec)no));
}

/* The two clamps yield `x` when it is NaN. */
INLINE vec at_least(vec x, vec bound)
{
#if defined(X86)
    return X86(max_ps)(bound, x);
#else
    return choose(x < bound, bound, x);
#endif
}

INLINE vec at_most(vec x, vec bound)
{
#if defined(X86)
    return X86(min_ps)(bound, x);
#else
    return choose(x > bound, bound, x);
#endif
}

/* sum + a·b, in the register that holds `sum` and in the order written. Left to itself, GCC
 * reorders a full register tile until it spills, which costs a product 8%. */
INLINE vec add_product(vec sum, vec a, vec b)
{
#if defined(__FMA__) && defined(X86) && !defined(PT_ROLLED_LOOPS)
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return sum + a * b;
#endif
}

/* Picks lanes of `a` followed by `b`. The compiler finds the instruction for constant `lanes`. */
INLINE vec shuffle(vec a, vec b, ivec lanes)
{
#if defined(__clang__)
    vec picked = {0};
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        picked[lane] = lanes[lane] < LANES ? a[lanes[lane]] : b[lanes[lane] - LANES];
    return picked;
#else
    return __builtin_shuffle(a, b, lanes);
#endif
}

/* Alternates lanes of `a` and `b`, from their first halves (0) or their second (1). */
INLINE vec zip(vec a, vec b, int half)
{
    return shuffle(a, b, (lane_numbers() >> 1) + (lane_numbers() & 1) * LANES + half * LANES / 2);
}

INLINE float sum_lanes(vec x)
{
    UNROLLED
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        x += shuffle(x, x, lane_numbers() ^ distance);
    return x[0];
}

INLINE float largest_lane(vec x)
{
    UNROLLED
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        x = at_least(x, shuffle(x, x, lane_numbers() ^ distance));
    return x[0];
}

INLINE vec load_floats(const float *from)
{
    return *(const loose_vec *)from;
}

INLINE void store_floats(float *to, vec x)
{
    *(loose_vec *)to = x;
}

/* Out of line and without calls, so that the loops around them keep their registers. */
static __attribute__((noinline, unused)) vec load_part(pt_dtype dtype, const void *data,
                                                       int64_t col, int64_t end)
{
    vec x = {0};
    for (int lane = 0; lane < LANES && col + lane < end; lane++)
        x[lane] = pt_float_load(dtype, data, col + lane);
    return x;
}

static __attribute__((noinline, unused)) void store_part(pt_dtype dtype, void *data, int64_t col,
                                                         int64_t end, vec x)
{
    for (int lane = 0; lane < LANES && col + lane < end; lane++)
        pt_float_store(dtype, data, col + lane, x[lane]);
}

/* x86's conversions keep fp16's subnormal numbers even while fp32's count as zero. */
INLINE vec load_f16(const uint16_t *from)
{
#if defined(X86)
    half_vec bits = *(const loose_half_vec *)from;
    return X86(cvtph_ps)((x86_half_vec)bits);
#else
    return load_part(PT_F16, from, 0, LANES);
#endif
}

INLINE void store_f16(uint16_t *to, vec x)
{
#if defined(X86)
    *(loose_half_vec *)to = (half_vec)X86(cvtps_ph)(x, _MM_FROUND_TO_NEAREST_INT);
#else
    store_part(PT_F16, to, 0, LANES, x);
#endif
}

INLINE vec load_whole(pt_dtype dtype, const void *data, int64_t col)
{
    if (dtype == PT_F32)
        return load_floats((const float *)data + col);
    if (dtype == PT_F16)
        return load_f16((const uint16_t *)data + col);
    half_vec bits = *(const loose_half_vec *)((const uint16_t *)data + col);
#if defined(X86)
    return (vec)((uvec)X86(cvtepu16_epi32)((x86_half_vec)bits) << 16);
#else
    return (vec)(__builtin_convertvector(bits, uvec) << 16);
#endif
}

/* Rounds as pt_float_store() does, but a subnormal bf16 number may become zero. */
INLINE void store_whole(pt_dtype dtype, void *data, int64_t col, vec x)
{
    if (dtype == PT_F32) {
        store_floats((float *)data + col, x);
        return;
    }
    uint16_t *to = (uint16_t *)data + col;
    if (dtype == PT_F16) {
        store_f16(to, x);
        return;
    }
#if defined(PT_HAVE_PAIRS) && defined(__AVX512F__)
    /* One instruction for a dozen. Asking each time spares a second build of every kernel. */
    if (__builtin_expect(__builtin_cpu_supports("avx512bf16"), 1)) {
        half_vec nearest;
        __asm__ volatile("vcvtneps2bf16 %1, %0" : "=v"(nearest) : "v"(x));
        *(loose_half_vec *)to = nearest;
        return;
    }
#endif
    uvec bits = (uvec)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
    bits =
        (uvec)choose((ivec)(bits & 0x7fffffff) > 0x7f800000, (vec)(bits | 0x400000), (vec)rounded);
    *(loose_half_vec *)to = __builtin_convertvector(bits >> 16, half_vec);
}

/* Consecutive elements of fp32, bf16 or fp16. Loads yield zeros past the end and stores stop there,
 * so no loop needs a tail, and an absent operand reads as zero. */
typedef struct {
    void *data;
    pt_dtype dtype;
    int64_t count;
} span;

INLINE span span_of(pt_matrix m, int64_t row, int64_t first_col, int64_t count)
{
    int64_t offset_bytes = (row * m.stride + first_col) * (m.dtype == PT_F32 ? 4 : 2);
    return (span){pt_offset(m.data, offset_bytes), m.dtype, m.rows ? count : 0};
}

INLINE span row_of(pt_matrix m, int64_t row)
{
    return span_of(m, row, 0, m.cols);
}

/* The items of a task, in a matrix of one row. */
#define TASK_SPAN(m, task) span_of(m, 0, (task).first, (task).end - (task).first)

INLINE vec load(span from, int64_t col)
{
    if (__builtin_expect(col + LANES <= from.count, 1))
        return load_whole(from.dtype, from.data, col);
    return col < from.count ? load_part(from.dtype, from.data, col, from.count) : splat(0);
}

INLINE void store(span to, int64_t col, vec x)
{
    if (__builtin_expect(col + LANES <= to.count, 1))
        store_whole(to.dtype, to.data, col, x);
    else if (col < to.count)
        store_part(to.dtype, to.data, col, to.count, x);
}

/* `x`, with `filler` in the lanes that lie past the end of `of`. */
INLINE vec within(span of, int64_t col, vec x, float filler)
{
    if (__builtin_expect(col + LANES <= of.count, 1))
        return x;
    return choose(lane_numbers() < (int32_t)(of.count - col), x, splat(filler));
}
