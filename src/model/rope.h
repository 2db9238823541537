/* Rotary positions: the table of angles, and its use on queries and keys. */
#pragma once

#include "model/frame.h"

/* The number of floats in a position's row of the table, which is 0 for a model without rotary
 * positions. */
int64_t pt_rope_width(const pt_model_config *config);

/* Fills host memory with the rows of `count` positions from `first`, as pt_rope_op reads them. */
void pt_rope_fill(const pt_model_config *config, int64_t first, int64_t count, float *table);

/* Rotates each head in place from its column `first_col`, if the block's sublayer rotates. */
void pt_rope_apply(pt_frame *frame, pt_matrix x, int64_t head_width, int64_t first_col,
                   bool inverse);
