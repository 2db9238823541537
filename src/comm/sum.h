/* The one sum behind every reduction, so that back ends cannot differ in a bit. */
#pragma once

#include "base/dtype.h"

/* out[i] = terms[0][first + i] + terms[1][first + i] + ..., rounded to `dtype` after each term.
 * There are at least two terms, and `out` may be exactly the part of one that is read. */
void pt_sum_in_order(pt_dtype dtype, void *out, const void *const *terms, int n_terms,
                     int64_t first, int64_t count);
