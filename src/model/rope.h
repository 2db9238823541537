/* Rotary positions: the table of angles, and its use on queries and keys.
 *
 * The table has a row for each position. If LongRoPE needs both its lists, rows with the short
 * factors follow. If layers with the window have their own base, a second such table follows. */
#pragma once

#include "model/frame.h"

/* The number of floats in a row of the table, which is 0 for a model without rotary positions. */
int64_t pt_rope_width(const pt_model_config *config);
int64_t pt_rope_n_rows(const pt_config *config);

/* The row for a position in a document of `length` tokens, which is the whole sequence unless
 * positions restart within it. Without LongRoPE, it is the position. */
int32_t pt_rope_row(const pt_config *config, int64_t position, int64_t length);

/* Fills host memory with `count` rows from `first`, as pt_rope_op reads them. */
void pt_rope_fill(const pt_config *config, int64_t first, int64_t count, float *table);

/* Rotates each head in place from its column `first_col`, if the block's sublayer rotates. */
void pt_rope_apply(pt_frame *frame, pt_matrix x, int64_t head_width, int64_t first_col,
                   bool inverse);
