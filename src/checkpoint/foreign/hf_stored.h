/* Reads a stored tensor as floats, outputs by inputs, however its release encodes it. */
#pragma once

#include "base/safetensors.h"
#include "checkpoint/foreign/hf_names.h"
#include "families/quantisation.h"

enum { PT_MXFP4_BLOCK = 32 };

/* Whoever fills this in has checked the tensors' types, shapes and sizes. */
typedef struct {
    const pt_stored_tensor *values; /* Floats, or the codes of a quantised tensor. */
    const pt_stored_tensor *scales; /* NULL unless it is quantised. */
    pt_quantisation quantisation;
} pt_hf_stored;

/* Reads flat elements [first, first + count) of the run that `part` describes, in our order, and
 * little more than those from the disk. Fails if a quantised one is not finite. */
pt_status pt_hf_stored_read(const pt_hf_stored *stored, const pt_hf_part *part, int64_t first,
                            int64_t count, float *values, pt_error *err);
