/* Floats of 8 and 4 bits, as the OCP's microscaling specification defines them. */
#pragma once

#include <math.h>
#include <stdbool.h>

#include "base/float_bits.h"

typedef enum { PT_E4M3, PT_E5M2, PT_E2M1 } pt_minifloat;

typedef struct {
    int fraction_bits, bias;
    uint8_t sign, largest_code; /* Magnitudes above the largest are not finite. */
    float largest;
} pt_minifloat_traits;

PT_PORTABLE pt_minifloat_traits pt_minifloat_traits_of(pt_minifloat format)
{
    pt_minifloat_traits e4m3 = {3, 7, 0x80, 0x7e, 448}, e5m2 = {2, 15, 0x80, 0x7b, 57344};
    pt_minifloat_traits e2m1 = {1, 1, 0x8, 0x7, 6};
    return format == PT_E4M3 ? e4m3 : format == PT_E5M2 ? e5m2 : e2m1;
}

/* `exponent` is from -126 to 127. */
PT_PORTABLE float pt_power_of_two(int exponent)
{
    return pt_f32_of_bits((uint32_t)(exponent + 127) << 23);
}

/* These conversions compare only integers and never branch, so that loops of them vectorise. */

PT_PORTABLE float pt_minifloat_to_f32(pt_minifloat format, uint8_t code)
{
    pt_minifloat_traits t = pt_minifloat_traits_of(format);
    int magnitude = code & (t.sign - 1), exponent = magnitude >> t.fraction_bits;
    exponent = exponent > 1 ? exponent : 1;
    int steps = magnitude - ((exponent - 1) << t.fraction_bits);
    uint32_t bits =
        pt_bits_of_f32((float)steps * pt_power_of_two(exponent - t.bias - t.fraction_bits));
    int infinity = format == PT_E5M2 ? 0x7c : -1;
    uint32_t special = magnitude == infinity ? 0x7f800000 : 0x7fc00000;
    uint32_t is_special = -(uint32_t)(magnitude > t.largest_code);
    bits = (bits & ~is_special) | (special & is_special);
    return pt_f32_of_bits(bits | (code & t.sign ? 1u << 31 : 0));
}

/* A magnitude, saturated, and the exponent that sets the format's step around it. */
typedef struct {
    float magnitude;
    int exponent;
} pt_minifloat_range;

PT_PORTABLE pt_minifloat_range pt_minifloat_range_of(pt_minifloat_traits t, float value)
{
    int bits = (int)(pt_bits_of_f32(value) & 0x7fffffff), most = (int)pt_bits_of_f32(t.largest);
    bits = bits < most ? bits : most;
    int exponent = (bits >> 23) - 127, least = 1 - t.bias;
    pt_minifloat_range range = {pt_f32_of_bits((uint32_t)bits),
                                exponent > least ? exponent : least};
    return range;
}

PT_PORTABLE uint8_t pt_minifloat_code(pt_minifloat_traits t, float value, int exponent, int steps)
{
    uint32_t bits = pt_bits_of_f32(value);
    int code =
        (steps + ((exponent + t.bias - 1) << t.fraction_bits)) | (-(int)(bits >> 31) & t.sign);
    int is_nan = -(int)((bits & 0x7fffffff) > 0x7f800000);
    return (uint8_t)((code & ~is_nan) | ((t.sign - 1) & is_nan));
}

/* Rounds to nearest even and saturates, infinities too. E2M1 has no NaN, and saturates that. */
PT_PORTABLE uint8_t pt_f32_to_minifloat(pt_minifloat format, float value)
{
    pt_minifloat_traits t = pt_minifloat_traits_of(format);
    pt_minifloat_range r = pt_minifloat_range_of(t, value);
    /* Adding a number whose last bit is the format's does the rounding. */
    float pivot = pt_power_of_two(r.exponent + 23 - t.fraction_bits);
    int steps = (int)(pt_bits_of_f32(r.magnitude + pivot) - pt_bits_of_f32(pivot));
    return pt_minifloat_code(t, value, r.exponent, steps);
}

/* Rounds stochastically: over all `random` the mean is the value, to 2⁻¹⁶ of a step. */
PT_PORTABLE uint8_t pt_f32_to_minifloat_at_random(pt_minifloat format, float value, uint16_t random)
{
    pt_minifloat_traits t = pt_minifloat_traits_of(format);
    pt_minifloat_range r = pt_minifloat_range_of(t, value);
    int fine_steps = (int)(r.magnitude * pt_power_of_two(16 + t.fraction_bits - r.exponent));
    return pt_minifloat_code(t, value, r.exponent, (fine_steps + random) >> 16);
}
