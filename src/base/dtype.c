#include "base/dtype.h"

#include <assert.h>
#include <math.h>

const char *pt_dtype_name(pt_dtype dtype)
{
    static const char *const names[] = {
        [PT_F32] = "fp32", [PT_BF16] = "bf16", [PT_F16] = "fp16", [PT_F64] = "fp64"};
    return names[dtype];
}

float pt_f16_to_f32(uint16_t bits)
{
    int exponent = bits >> 10 & 0x1f, fraction = bits & 0x3ff;
    float magnitude;
    if (exponent == 0x1f)
        magnitude = fraction ? NAN : INFINITY;
    else if (exponent == 0)
        magnitude = (float)fraction * 0x1p-24f;
    else
        magnitude = (float)(fraction | 0x400) * 0x1p-25f * (float)(1 << exponent);
    return bits >> 15 ? -magnitude : magnitude;
}

double pt_dtype_load(pt_dtype dtype, const void *data, int64_t index)
{
    switch (dtype) {
    case PT_F32: return ((const float *)data)[index];
    case PT_BF16: return pt_bf16_to_f32(((const uint16_t *)data)[index]);
    case PT_F16: return pt_f16_to_f32(((const uint16_t *)data)[index]);
    default: return ((const double *)data)[index];
    }
}

void pt_dtype_store(pt_dtype dtype, void *data, int64_t index, double value)
{
    assert(dtype != PT_F16);
    switch (dtype) {
    case PT_F32: ((float *)data)[index] = (float)value; break;
    case PT_BF16: ((uint16_t *)data)[index] = pt_f32_to_bf16((float)value); break;
    default: ((double *)data)[index] = value;
    }
}
