/* Small steps that the recurrent ops share. See team.h for what must precede this. */
#pragma once

#include "device/recurrent/layout.h"

INLINE vec silu(vec x)
{
    return x * vec_sigmoid(x);
}

INLINE vec silu_slope(vec x, vec sigmoid)
{
    return sigmoid * (1 + x * (1 - sigmoid));
}

/* For loops that go down many rows, and later come back for the columns that follow. */
INLINE vec load_and_prefetch(span row, int64_t col)
{
    prefetch(row, col);
    return load(row, col);
}

/* The sum down the rows of m, in order, of the vector at `col`. */
INLINE vec sum_down(pt_matrix m, int64_t col)
{
    vec sum = splat(0);
    for (int64_t row = 0; row < m.rows; row++)
        sum += load(row_of(m, row), col);
    return sum;
}

INLINE void add_to(span to, int64_t col, vec x)
{
    store(to, col, load(to, col) + x);
}

/* An element of a matrix of one row, or 0 if that is absent. */
INLINE float parameter(pt_matrix m, int64_t col)
{
    return m.rows ? pt_float_load(m.dtype, m.data, col) : 0;
}
