/* Matrix multiplication. A task makes one tile of the output: for each slab of the depth it packs
 * b's part into panels that stay in the second-level cache, and runs strips of a across them.
 *
 * This replaces the BLAS on AVX2, where it is as fast, and AVX-512, where it is faster. It also
 * allocates nothing, and stays fast on processors newer than the library. */
#include "device/cpu/kernels/matmul_parts.h"

enum {
    TILE_ROWS = 1024,
    TILE_COLS = 384,
    SLAB_DEPTH = 384,
    BAND_ROWS = 8 * STRIP_ROWS, /* How much of a is packed at a time, when it must be. */
};

typedef struct {
    float b[SLAB_DEPTH * TILE_COLS];
    float a[BAND_ROWS * SLAB_DEPTH];
    float sums[TILE_ROWS * TILE_COLS];
} tile_scratch;
_Static_assert(sizeof(tile_scratch) <= PT_SCRATCH_FLOATS * sizeof(float), "scratch is too small");

static pt_matrix panel_at(tile_scratch *scratch, int64_t depth, int64_t col)
{
    return pt_matrix_of(scratch->b + col * depth, PT_F32, depth, PANEL_COLS);
}

static void pack_b(const pt_matmul_op *op, tile_scratch *scratch)
{
    int64_t depth = depth_of(op), cols = op->out.cols;
    if (op->transpose_b) {
        for (int64_t col = 0; col < cols; col += PANEL_COLS) {
            pt_matrix source = pt_matrix_rows(op->b, col, pt_min(PANEL_COLS, cols - col));
            KERNEL(transpose_block)(panel_at(scratch, depth, col), source);
        }
        return;
    }
    pt_matrix b = op->b;
    for (int64_t k = 0; k < depth; k++) {
        span source = row_of(b, k);
        for (uint64_t col = 0; col < (uint64_t)cols; col += LANES) {
            uint64_t in_panel = col % PANEL_COLS;
            store_floats(scratch->b + (col - in_panel) * depth + k * PANEL_COLS + in_panel,
                         load(source, col));
        }
    }
}

/* A band of a, as fp32 strips that are each read without gaps. */
static void pack_a(const pt_matmul_op *op, tile_scratch *scratch)
{
    pt_matrix a = op->a;
    if (!op->transpose_a) {
        if (a.dtype != PT_F32)
            KERNEL(copy_block)(pt_matrix_of(scratch->a, PT_F32, a.rows, a.cols), a);
        return;
    }
    for (int64_t k = 0; k < a.rows; k++) {
        float line[BAND_ROWS];
        span source = row_of(a, k);
        const float *floats = source.data;
        if (a.dtype != PT_F32 || a.cols < BAND_ROWS) {
            for (int64_t col = 0; col < BAND_ROWS; col += LANES)
                store_floats(line + col, load(source, col));
            floats = line;
        }
        UNROLLED
        for (int64_t col = 0; col < BAND_ROWS; col += STRIP_ROWS)
            memcpy(scratch->a + col * a.rows + k * STRIP_ROWS, floats + col, STRIP_ROWS * 4);
    }
}

static pt_matrix strip_at(const pt_matmul_op *op, tile_scratch *scratch, int64_t row)
{
    int64_t depth = depth_of(op);
    if (op->transpose_a)
        return pt_matrix_of(scratch->a + row * depth, PT_F32, depth, STRIP_ROWS);
    if (op->a.dtype != PT_F32)
        return pt_matrix_of(scratch->a + row * depth, PT_F32, STRIP_ROWS, depth);
    return pt_matrix_rows(op->a, row, STRIP_ROWS);
}

static void multiply_band(const pt_matmul_op *op, pt_matrix sums, bool add, tile_scratch *scratch)
{
    pack_a(op, scratch);
    for (int64_t row = 0; row < sums.rows; row += STRIP_ROWS) {
        pt_matrix strip = strip_at(op, scratch, row);
        for (int64_t col = 0; col < sums.cols; col += PANEL_COLS) {
            pt_matrix c = block_of(sums, row, col, pt_min(STRIP_ROWS, sums.rows - row),
                                   pt_min(PANEL_COLS, sums.cols - col));
            KERNEL(product)
            (c, strip, op->transpose_a, panel_at(scratch, depth_of(op), col), add);
        }
    }
}

/* Sums build up in the output itself if they fit it: fp32, and whole vectors. */
static void multiply_tile(const pt_matmul_op *op, tile_scratch *scratch)
{
    pt_matrix sums = op->out;
    if (sums.dtype != PT_F32 || sums.cols % LANES)
        sums = pt_matrix_of(scratch->sums, PT_F32, sums.rows, pt_round_up(sums.cols, LANES));
    int64_t n_slabs = pt_ceil_div(depth_of(op), SLAB_DEPTH);
    int64_t slab_depth = pt_round_up(pt_ceil_div(depth_of(op), n_slabs), 16);
    for (int64_t i = 0; i < n_slabs; i++) {
        pt_matmul_op slab = slab_of(*op, i * slab_depth, slab_depth);
        pack_b(&slab, scratch);
        for (int64_t row = 0; row < sums.rows; row += BAND_ROWS) {
            pt_matmul_op band = rows_of(slab, row, BAND_ROWS);
            pt_matrix band_sums = pt_matrix_rows(sums, row, band.out.rows);
            multiply_band(&band, band_sums, i > 0 || start_sums(&band, band_sums), scratch);
            if (i == n_slabs - 1 && sums.data != op->out.data)
                KERNEL(copy_block)(band.out, band_sums);
        }
    }
}

static void multiply_tiles(const void *job, pt_task task)
{
    for (int64_t i = task.first; i < task.end; i++) {
        pt_matmul_op tile = tile_at(*(const tiling *)job, i);
        multiply_tile(&tile, (tile_scratch *)task.scratch);
    }
}

/* The tiling that should finish first. It cannot change a sum's order, so it may suit the threads:
 * large tiles pack less, and small ones share out more evenly. */
static tiling choose_tiling(const pt_matmul_op *op, int threads)
{
    int64_t rows = op->out.rows, cols = op->out.cols;
    int64_t least_down = pt_ceil_div(rows, TILE_ROWS), least_across = pt_ceil_div(cols, TILE_COLS);
    tiling best = {op, TILE_ROWS, TILE_COLS};
    int64_t best_cost = INT64_MAX;
    for (int64_t down = least_down; down < least_down + threads; down++)
        for (int64_t across = least_across; across < least_across + threads; across++) {
            tiling tiles = {op, pt_ceil_div(rows, down),
                            pt_round_up(pt_ceil_div(cols, across), PANEL_COLS)};
            /* Fetching an element costs about as much as 32 multiplications by it. */
            int64_t cost = pt_ceil_div(count_tiles(tiles), threads) * (tiles.tile_rows + 32) *
                           (tiles.tile_cols + 32);
            if (cost < best_cost) {
                best = tiles;
                best_cost = cost;
            }
        }
    return best;
}

void KERNEL(matmul)(const pt_runner *runner, const pt_op *op)
{
    const pt_matmul_op *matmul = &op->matmul;
    int64_t elements = matmul->out.rows * matmul->out.cols;
    int64_t threads = threads_worth_waking(runner, elements * depth_of(matmul));
    tiling tiles = choose_tiling(matmul, (int)threads);
    pt_pool_run(runner->pool, multiply_tiles, &tiles, count_tiles(tiles), 1);
}

void KERNEL(matmul_share)(const pt_runner *runner, const pt_matmul_op *op, int64_t share,
                          int64_t n_shares, float *scratch)
{
    (void)runner;
    tiling tiles = choose_tiling(op, (int)n_shares);
    multiply_tiles(&tiles, share_of(tiles, share, n_shares, scratch));
}
