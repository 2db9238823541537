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
