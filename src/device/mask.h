/* Dropout's masks, which every device draws alike. */
#pragma once

#include <stdbool.h>

#include "base/random.h"

/* Which elements dropout keeps. It depends on the token, so not on the rank or microbatch. */
typedef struct {
    float rate;            /* 0 keeps all, and reads no other field. Below 1. */
    uint64_t key;          /* The seed and the place in the model. */
    const int64_t *places; /* Each row's number among all the tokens of the run. */
} pt_mask;

PT_PORTABLE uint64_t pt_mask_row_key(const pt_mask *mask, int64_t row)
{
    return pt_random_at(mask->key, (uint64_t)mask->places[row]);
}

PT_PORTABLE uint32_t pt_mask_threshold(float rate)
{
    return (uint32_t)(rate * 0x1p32f);
}

/* Kept elements are then scaled by 1/(1-rate). */
PT_PORTABLE bool pt_mask_keeps(float rate, uint64_t row_key, uint32_t col)
{
    return pt_random_32(row_key, col) >= pt_mask_threshold(rate);
}
