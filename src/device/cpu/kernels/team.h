/* The team of recurrent/team.h on the CPU: one thread, which is its only member. */
#pragma once

#include "device/cpu/kernels/functions.h"
#include "device/cpu/kernels/kernels.h"
#include "device/recurrent/team.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is declared here.
#define FOR_MEMBERS(i, count) for (int i = 0; (i) < (count); (i)++)
#define FOR_THREADS FOR_MEMBERS

typedef struct {
    float *scratch;
    float *transposed; /* Room for any tile. */
} team;

INLINE void team_sync(void)
{
}

INLINE vec get(pt_tile tile, int row, int col)
{
    return load_floats(tile.at + (int64_t)row * tile.stride + col);
}

INLINE void put(pt_tile tile, int row, int col, vec x)
{
    store_floats(tile.at + (int64_t)row * tile.stride + col, x);
}

INLINE void put_scalar(float *to, float x)
{
    *to = x;
}

static vec load_down(pt_matrix m, int64_t first_row, int64_t col)
{
    vec x = {0};
    for (int lane = 0; lane < LANES && first_row + lane < m.rows; lane++)
        x[lane] = pt_float_load(m.dtype, m.data, (first_row + lane) * m.stride + col);
    return x;
}

static void store_down(pt_matrix m, int64_t first_row, int64_t col, vec x)
{
    for (int lane = 0; lane < LANES && first_row + lane < m.rows; lane++)
        pt_float_store(m.dtype, m.data, (first_row + lane) * m.stride + col, x[lane]);
}

/* Fetches what follows `col` in a row. The processor does so along only a few rows at once. */
INLINE void prefetch(span row, int64_t col)
{
    __builtin_prefetch(pt_offset(row.data, col * (row.dtype == PT_F32 ? 4 : 2) + 128), 0, 2);
}

INLINE pt_matrix matrix_of_tile(pt_tile tile)
{
    return (pt_matrix){tile.at, PT_F32, tile.rows, tile.cols, tile.stride};
}

/* Triangles are taken a band of c's rows at a time, which leaves out most of their zeros. */
static void team_product(const team *t, pt_tile c, pt_tile a, pt_tile b, bool add)
{
    pt_matrix right = matrix_of_tile(b);
    if (b.transposed) {
        right = pt_matrix_of(t->transposed, PT_F32, b.cols, b.rows);
        KERNEL(transpose_block)(right, matrix_of_tile(b));
    }
    int band = a.is_lower || c.is_lower ? PT_TILE_UNIT : c.rows;
    for (int row = 0; row < c.rows; row += band) {
        int first = a.is_lower && a.transposed ? row : 0;
        int depth = (a.is_lower && !a.transposed ? row + band : (int)right.rows) - first;
        int cols = c.is_lower ? row + band : c.cols;
        pt_tile left = a.transposed ? pt_tile_part(a, first, row, depth, band)
                                    : pt_tile_part(a, row, first, band, depth);
        KERNEL(product)
        (matrix_of_tile(pt_tile_part(c, row, 0, band, cols)), matrix_of_tile(left), a.transposed,
         block_of(right, first, 0, depth, cols), add);
        for (int col = cols; col < c.cols; col += LANES)
            for (int i = row; i < row + band; i++)
                put(c, i, col, splat(0));
    }
}
