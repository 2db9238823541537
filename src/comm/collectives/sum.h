/* The one sum behind every reduction, so that back ends cannot differ in a bit. */
#pragma once

#include "comm/comm.h"

/* out[i] = terms[0][first + i] + terms[1][first + i] + ..., rounded to the collective's type after
 * each term; or the largest of them, if it asks for that. There are at least two terms, and `out`
 * may be exactly the part of one that is read. */
void pt_sum_in_order(const pt_collective *collective, void *out, const void *const *terms,
                     int n_terms, int64_t first, int64_t count);
