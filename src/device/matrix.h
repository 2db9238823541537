/* A typed, row-major view of device memory. A vector is a matrix of one row. */
#pragma once

#include <stdint.h>

#include "base/dtype.h"

/* An optional operand is absent when it is {0}. Test `rows`, never `data`: while the plan
 * measures a block, views have shapes but no memory. */
typedef struct {
    void *data;
    pt_dtype dtype;
    int64_t rows, cols;
    int64_t stride; /* Elements from one row to the next. */
} pt_matrix;

/* Goes through an integer, since a measured view's address may be null. */
PT_PORTABLE void *pt_offset(const void *base, int64_t bytes)
{
    return (void *)((uintptr_t)base + (uintptr_t)bytes); // NOLINT(performance-no-int-to-ptr)
}

PT_PORTABLE pt_matrix pt_matrix_of(void *data, pt_dtype dtype, int64_t rows, int64_t cols)
{
    pt_matrix m = {data, dtype, rows, cols, cols};
    return m;
}

PT_PORTABLE pt_matrix pt_matrix_rows(pt_matrix m, int64_t first, int64_t count)
{
    m.data = pt_offset(m.data, first * m.stride * pt_dtype_bytes(m.dtype));
    m.rows = count;
    return m;
}

PT_PORTABLE pt_matrix pt_matrix_cols(pt_matrix m, int64_t first, int64_t count)
{
    m.data = pt_offset(m.data, first * pt_dtype_bytes(m.dtype));
    m.cols = count;
    return m;
}

/* An op's optional scale is absent when it is 0. */
PT_PORTABLE float pt_scale_of(float scale)
{
    return scale == 0 ? 1 : scale;
}
