/* The recurrent ops are written once, in this folder, for a team: one thread of the CPU, or a block
 * of a GPU. A team's members work on vectors of LANES floats. The CPU's team has one member, and a
 * GPU's has a warp for each. An op is a few passes, each over items that are independent.
 *
 * A device defines these before it includes the folder's other headers:
 *
 *   INLINE, UNROLLED, vec, span and their functions, as in cpu/kernels/vector.h and functions.h
 *   FOR_MEMBERS(i, count)    shares a loop among the members, always in the same way
 *   FOR_THREADS(i, count)    shares a loop of scalar work among all the lanes of all the members
 *   team_sync()              makes what each lane has written visible to the others
 *   get(), put()             move the vector at a row and column of a tile
 *   put_scalar()             stores a value that all of a member's lanes hold
 *   load_down(), store_down()  move a vector that runs down a column of a matrix
 *   prefetch()               tells that what follows a column of a row will be needed
 *   team                     has `scratch`, of pt_scan_scratch_floats()
 *   team_product()           c = a·b or c += a·b, with a team_sync() before and after */
#pragma once

#include <stdbool.h>

#include "base/portable.h"

/* The sides of tiles are multiples of this, which suits vectors and tensor cores. */
enum { PT_TILE_UNIT = 16 };

/* An fp32 matrix in scratch or the workspace, whose rows start at multiples of 16 bytes. */
typedef struct {
    float *at;
    int rows, cols, stride;
    bool transposed; /* A product takes its transpose. The sizes above are as stored. */
    /* Above its diagonal, a square holds zeros if it is a product's left factor, and may be given
     * zeros if it is the result. */
    bool is_lower;
} pt_tile;

PT_PORTABLE pt_tile pt_tile_of(float *at, int rows, int cols)
{
    pt_tile tile = {.at = at,
                    .rows = rows,
                    .cols = cols,
                    .stride = cols,
                    .transposed = false,
                    .is_lower = false};
    return tile;
}

PT_PORTABLE pt_tile pt_tile_part(pt_tile tile, int row, int col, int rows, int cols)
{
    tile.at += row * tile.stride + col;
    tile.rows = rows;
    tile.cols = cols;
    tile.is_lower = false;
    return tile;
}

PT_PORTABLE pt_tile pt_lower(pt_tile tile)
{
    tile.is_lower = true;
    return tile;
}

PT_PORTABLE pt_tile pt_transposed(pt_tile tile)
{
    tile.transposed = true;
    return tile;
}
