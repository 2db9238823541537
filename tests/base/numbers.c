/* Number formats, random streams, and numbers as text. */
#include <math.h>

#include "base/dtype.h"
#include "base/random.h"
#include "base/text.h"
#include "support/files.h"

Test(dtype, bf16_rounds_to_nearest_even_and_keeps_nan)
{
    cr_expect_eq(pt_bf16_to_f32(pt_f32_to_bf16(1 + 0x1p-8f)), 1);
    cr_expect_eq(pt_bf16_to_f32(pt_f32_to_bf16(1 + 0x3p-8f)), 1 + 0x1p-6f);
    cr_expect_eq(pt_bf16_to_f32(pt_f32_to_bf16(1 + 0x1.01p-8f)), 1 + 0x1p-7f);
    cr_expect(isnan(pt_bf16_to_f32(pt_f32_to_bf16(nanf("0x3fffff")))));
}

Test(dtype, fp16_widens_exactly)
{
    cr_expect_eq(pt_f16_to_f32(0x3c00), 1);
    cr_expect_eq(pt_f16_to_f32(0xfbff), -65504);
    cr_expect_eq(pt_f16_to_f32(0x0400), 0x1p-14f);
    cr_expect_eq(pt_f16_to_f32(0x0001), 0x1p-24f);
    cr_expect(isinf(pt_f16_to_f32(0x7c00)) && isnan(pt_f16_to_f32(0x7e00)));
}

/* Older compilers lack the type. */
#ifdef __FLT16_MAX__
__extension__ typedef _Float16 compiler_f16;

static void expect_rounded_as_by_the_compiler(float value)
{
    compiler_f16 half = (compiler_f16)value;
    uint16_t want, got = pt_f32_to_f16(value);
    memcpy(&want, &half, sizeof want);
    if (isnan(value) ? !isnan(pt_f16_to_f32(got)) : got != want)
        cr_assert_fail("%a became %#x, not %#x", value, got, want);
}

Test(dtype, fp16_agrees_with_the_compiler_on_every_code)
{
    for (int code = 0; code <= UINT16_MAX; code++) {
        compiler_f16 half;
        memcpy(&half, &(uint16_t){code}, sizeof half);
        float want = half, got = pt_f16_to_f32(code);
        if (isnan(want) ? !isnan(got) : pt_bits_of_f32(got) != pt_bits_of_f32(want))
            cr_assert_fail("%#x became %a, not %a", code, got, want);
    }
}

/* Every fp16 number, and every tie between two, is a float whose last 12 bits are 0. */
Test(dtype, fp16_agrees_with_the_compiler_on_and_beside_every_boundary)
{
    for (uint32_t high = 0; high < 1u << 20; high++)
        for (int beside = -1; beside <= 1; beside++)
            expect_rounded_as_by_the_compiler(pt_f32_of_bits((high << 12) + beside));
}
#endif

Test(random, normal_values_have_the_normal_moments)
{
    enum { N = 400000 };
    double moments[5] = {0}, lagged = 0;
    for (int i = 0; i < N; i++) {
        double value = pt_random_normal(7, i);
        for (int power = 1; power <= 4; power++)
            moments[power] += pow(value, power) / N;
        lagged += value * pt_random_normal(7, i + 1) / N;
    }
    cr_expect_float_eq(moments[1], 0, 0.006);
    cr_expect_float_eq(moments[2], 1, 0.01);
    cr_expect_float_eq(moments[4], 3, 0.06);
    cr_expect_float_eq(lagged, 0, 0.006);
}

Test(text, numbers_read_well_and_read_back)
{
    cr_expect_str_eq(pt_text_count(124439808).text, "124,439,808");
    cr_expect_str_eq(pt_text_count(-1000).text, "-1,000");
    cr_expect_str_eq(pt_text_bytes(1536.0 * 1024).text, "1.5 MiB");
    cr_expect_str_eq(pt_text_exact(0.003).text, "0.003");
    cr_expect_str_eq(pt_text_exact(0.1 + 0.2).text, "0.30000000000000004");
}
