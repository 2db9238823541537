/* Copies that take fp16 through every code and every rounding boundary. The results must be exact,
 * so they are no rounded outputs. */
#include "device/conversion_cases.h"

#include "device/case_parts.h"

enum { N_CODES = 1 << 16, INFINITE_CODE = 0x7c00 };

/* The first seed's rows are whole vectors, and the second's all tail. */
static int64_t width_of(const trial *t)
{
    return t->types == ALL_F32 ? 256 : 3;
}

static pt_matrix rows_of(trial *t, pt_dtype dtype, int64_t count, int64_t cols)
{
    t->aligned = true;
    return trial_input(t, dtype, pt_ceil_div(count, cols), cols);
}

/* Devices differ in a NaN's bits, so other tests follow those. */
void widening_case(trial *t)
{
    int64_t cols = width_of(t);
    int64_t count = t->tiny ? 1 : N_CODES;
    pt_matrix from = rows_of(t, PT_F16, count, cols);
    for (int code = 0; code < count; code++)
        if (!isnan(pt_f16_to_f32(code)))
            put(from, code / cols, code % cols, pt_f16_to_f32(code));
    launch(t, (pt_op){PT_OP_COPY, .copy = {rows_of(t, PT_F32, count, cols), from, false}});
}

/* The tie above each finite number, and its two neighbours, with either sign. */
void rounding_case(trial *t)
{
    int64_t cols = width_of(t);
    const float beyond[] = {1e5f, 3e38f, INFINITY, 1e-30f};
    int64_t count = t->tiny ? 1 : 2 * (INT64_C(3) * INFINITE_CODE + PT_LENGTH(beyond));
    pt_matrix from = rows_of(t, PT_F32, count, cols);
    for (int64_t i = 0; i < count; i++) {
        int code = (int)(i / 6);
        float next = code + 1 == INFINITE_CODE ? 0x1p16f : pt_f16_to_f32(code + 1);
        uint32_t tie = pt_bits_of_f32((pt_f16_to_f32(code) + next) / 2);
        float value = code < INFINITE_CODE ? pt_f32_of_bits(tie + i / 2 % 3 - 1)
                                           : beyond[i / 2 % PT_LENGTH(beyond)];
        put(from, i / cols, i % cols, i % 2 ? -value : value);
    }
    launch(t, (pt_op){PT_OP_COPY, .copy = {rows_of(t, PT_F16, count, cols), from, false}});
}
