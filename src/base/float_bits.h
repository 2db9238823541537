/* An fp32 number as its bits, and back. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/portable.h"

PT_PORTABLE float pt_f32_of_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

PT_PORTABLE uint32_t pt_bits_of_f32(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}
