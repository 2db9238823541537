/* Elementary functions and dropout masks on vectors. NaN passes through every function. */
#pragma once

#include "device/cpu/kernels/vector.h"
#include "device/op.h"

/* exp(x) as power·(1 + r·series), where the power is of 2 and r is small. */
typedef struct {
    vec power, r, series;
} exponential_parts;

INLINE exponential_parts split_exponential(vec x)
{
    /* Adding this rounds to an integer n, and leaves n's exponent field in the low bits. */
    const float rounder = 0x1.8p23f + 127;
    vec shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    /* x - n·ln 2, with ln 2 in two parts so that the first product is exact. */
    vec r = x - n * 0x1.62e4p-1f - n * 1.42860682e-6f;
    vec series = r * (1.0f / 5040) + 1.0f / 720;
    series = ((series * r + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6;
    return (exponential_parts){(vec)((uvec)shifted << 23), r, (series * r + 0.5f) * r + 1};
}

/* Within an ulp or so; 0 below -87.3 and infinite above 88.4. */
INLINE vec vec_exp(vec x)
{
    exponential_parts e = split_exponential(at_most(at_least(x, splat(-88)), splat(89)));
    return (e.series * e.r + 1) * e.power;
}

/* It goes through exp(2x) - 1, found without cancelling, so a small x keeps all its digits. */
INLINE vec vec_tanh(vec x)
{
    exponential_parts e = split_exponential(at_most(at_least(2 * x, splat(-20)), splat(20)));
    vec excess = e.series * e.r * e.power + (e.power - 1);
    return excess / (excess + 2);
}

INLINE vec vec_capped(vec x, float cap)
{
    return cap * vec_tanh(x * (1 / cap));
}

/* The slope of vec_capped(), from its value. A masked value of -INFINITY has a slope of 0. */
INLINE vec vec_cap_slope(vec capped, float cap)
{
    vec unit = capped * (1 / cap);
    return at_least(1 - unit * unit, splat(0));
}

INLINE vec vec_sigmoid(vec x)
{
    return 1 / (1 + vec_exp(-x));
}

INLINE vec vec_sqrt(vec x)
{
    float lanes[LANES];
    store_floats(lanes, x);
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = __builtin_sqrtf(lanes[lane]);
    return load_floats(lanes);
}

/* The standard normal distribution function, given bell = exp(-x²/2). Its tail is the bell times a
 * smooth function of t, here a least-squares polynomial with a relative error under 3e-8. */
INLINE vec vec_normal_cdf(vec x, vec bell)
{
    static const float coefficients[] = {
        0.0168640585f, 0.0115515524f, -0.0502861634f, -0.0561972471f, 0.0602075924f,
        0.2416143f,    0.373046724f,  0.387136933f,   0.303948295f,   0.188821284f};
    vec t = 1 / (1 + 0.25f * (vec)((uvec)x & 0x7fffffff)), tail = splat(coefficients[0]);
    UNROLLED
    for (int i = 1; i < PT_LENGTH(coefficients); i++)
        tail = tail * (t - 0.5f) + coefficients[i];
    tail *= t * bell;
    return choose(x < 0, tail, 1 - tail);
}

/* What dropout multiplies by: pt_mask_keeps() in each lane, from the halves of its row's key. */
INLINE vec vec_mask_factor(float rate, uvec key_low, uvec key_high, uvec col)
{
    uvec x = (col ^ key_low) * 0x9e3779b1u;
    x = ((x ^ x >> 16) + key_high) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return choose((x ^ x >> 16) >= (uint32_t)(rate * 0x1p32f), splat(1 / (1 - rate)), splat(0));
}
