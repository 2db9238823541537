/* What the update's two files share. Their loops cover one block: at a constant length, compilers
 * vectorise the scalar arithmetic that all devices have in common. */
#pragma once

#include "device/cpu/kernels/kernels.h"
#include "device/low_precision_state.h"

enum { BLOCK = PT_MOMENT_BLOCK };

typedef struct {
    pt_update_op op; /* Trimmed. */
    pt_coefficients c;
} update_job;

/* Updates whole blocks from `col` on if it has a loop for the op, and returns where it stopped. */
int64_t KERNEL(usual_adam)(const update_job *job, int64_t col, int64_t end);

INLINE uint16_t bf16_of_exact(float x)
{
    return (uint16_t)(pt_bits_of_f32(x) >> 16);
}
