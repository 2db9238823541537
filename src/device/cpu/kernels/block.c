/* Moves blocks between tensors and scratch, changing their type and orientation on the way. */
#include "device/cpu/kernels/kernels.h"

void KERNEL(copy_block)(pt_matrix to, pt_matrix from)
{
    bool plain = to.dtype == PT_F32 && from.dtype == PT_F32;
    int64_t plain_cols = plain ? pt_min(to.cols, from.cols) / LANES * LANES : 0;
    for (int64_t row = 0; row < to.rows; row++) {
        span target = row_of(to, row), source = row_of(from, row);
        for (int64_t col = 0; col < plain_cols; col += LANES)
            store_whole(PT_F32, target.data, col, load_whole(PT_F32, source.data, col));
        for (int64_t col = plain_cols; col < to.cols; col += LANES)
            store(target, col, load(source, col));
    }
}

INLINE void transpose_square(vec square[LANES])
{
    UNROLLED
    for (int round = 1; round < LANES; round *= 2) {
        vec zipped[LANES];
        UNROLLED
        for (int i = 0; i < LANES; i++)
            zipped[i] = zip(square[i / 2], square[i / 2 + LANES / 2], i % 2);
        UNROLLED
        for (int i = 0; i < LANES; i++)
            square[i] = zipped[i];
    }
}

/* The square at (row, col) of `from`, when both matrices hold all of it and `to` is fp32. */
INLINE void transpose_inner(pt_matrix to, pt_matrix from, int64_t row, int64_t col)
{
    vec square[LANES];
    UNROLLED
    for (int i = 0; i < LANES; i++)
        square[i] = load_whole(from.dtype, from.data, (row + i) * from.stride + col);
    transpose_square(square);
    UNROLLED
    for (int i = 0; i < LANES; i++)
        store_whole(PT_F32, to.data, (col + i) * to.stride + row, square[i]);
}

static void transpose_edge(pt_matrix to, pt_matrix from, int64_t row, int64_t col)
{
    vec square[LANES];
    for (int i = 0; i < LANES; i++)
        square[i] = row + i < from.rows ? load(row_of(from, row + i), col) : splat(0);
    transpose_square(square);
    for (int i = 0; i < LANES && col + i < to.rows; i++)
        store(row_of(to, col + i), row, square[i]);
}

void KERNEL(transpose_block)(pt_matrix to, pt_matrix from)
{
    int64_t inner_rows = to.dtype == PT_F32 ? pt_min(from.rows, to.cols) : 0;
    for (int64_t row = 0; row < to.cols; row += LANES)
        for (int64_t col = 0; col < to.rows; col += LANES) {
            if (row + LANES <= inner_rows && col + LANES <= to.rows)
                transpose_inner(to, from, row, col);
            else
                transpose_edge(to, from, row, col);
        }
}
