/* Reads how a release's weights are quantised, from the quantization_config of its config.json. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/arena.h"

#define PT_QUANTISATION_FIELD "quantization_config"

typedef enum {
    PT_UNQUANTISED,
    PT_FP8_BLOCKS, /* E4M3 codes, times one float for each block of a matrix. */
    PT_MXFP4,      /* E2M1 codes, times one power of two for each 32 inputs. */
} pt_quantisation_method;

typedef struct {
    pt_quantisation_method method;
    int64_t block_rows, block_cols; /* Of FP8. The blocks at a matrix's edges may be smaller. */
} pt_quantisation;

/* Returns NULL, or a message in `arena` that names the member which ptrain cannot follow. */
const char *pt_quantisation_read(pt_quantisation *out, pt_arena *arena, const json_t *root);
