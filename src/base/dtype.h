/* Number formats, and conversions between them. Narrowing rounds to nearest even. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/portable.h"

typedef enum {
    PT_F32,
    PT_BF16,
    PT_F16, /* Only read from files. */
    PT_F64, /* Only for sums of losses and squares. */
} pt_dtype;

PT_PORTABLE int64_t pt_dtype_bytes(pt_dtype dtype)
{
    return dtype == PT_F64 ? 8 : dtype == PT_F32 ? 4 : 2;
}

/* "fp32", "bf16", "fp16" or "fp64". */
const char *pt_dtype_name(pt_dtype dtype);

PT_PORTABLE float pt_bf16_to_f32(uint16_t bits)
{
    uint32_t wide = (uint32_t)bits << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

PT_PORTABLE uint16_t pt_f32_to_bf16(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    /* Rounding a NaN's payload could carry it into infinity. */
    if (value != value)
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

float pt_f16_to_f32(uint16_t bits);

/* One element of an array, for code where speed does not matter. Storing takes no PT_F16. */
double pt_dtype_load(pt_dtype dtype, const void *data, int64_t index);
void pt_dtype_store(pt_dtype dtype, void *data, int64_t index, double value);
