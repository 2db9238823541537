/* Products of bf16 matrices by AVX-512's dot products or AMX's tiles. Both take two neighbours
 * along the depth as one 32-bit element, which is packed as a float would be, and both sum in fp32.
 */
#include <stdatomic.h>

#include "device/cpu/kernels/matmul_parts.h"

enum {
    SIDE = 2 * LANES, /* The rows of a strip, and the columns of a panel. */
    SLAB_PAIRS = 256,
    TILE_ROWS = 1024,
    TILE_COLS = 512,
};

typedef struct {
    float panels[TILE_COLS * SLAB_PAIRS], strip[SIDE * SLAB_PAIRS], unturned[SIDE * SLAB_PAIRS];
    float sums[TILE_ROWS * TILE_COLS]; /* A square of SIDE at a time. */
} tile_scratch;
_Static_assert(sizeof(tile_scratch) <= PT_SCRATCH_FLOATS * sizeof(float), "scratch is too small");

/* square += strip·panel, of which the last is `pairs` by SIDE. LANES divides `pairs`. */
typedef void square_product(float *square, const float *strip, const float *panel, int64_t pairs);

static void multiply_by_dots(float *square, const float *strip, const float *panel, int64_t pairs)
{
    enum { ROWS = 8 };
    for (int first = 0; first < SIDE; first += ROWS, square += ROWS * SIDE, strip += ROWS * pairs) {
        vec sums[2 * ROWS];
        UNROLLED
        for (int i = 0; i < 2 * ROWS; i++)
            sums[i] = load_floats(square + i * LANES);
        for (int64_t k = 0; k < pairs; k++) {
            UNROLLED
            for (int i = 0; i < 2 * ROWS; i++)
                sums[i] =
                    _mm512_dpbf16_ps(sums[i], (__m512bh)_mm512_set1_ps(strip[i / 2 * pairs + k]),
                                     (__m512bh)load_floats(panel + k * SIDE + i % 2 * LANES));
        }
        UNROLLED
        for (int i = 0; i < 2 * ROWS; i++)
            store_floats(square + i * LANES, sums[i]);
    }
}

/* Tiles 0 to 3 are the square's quarters. GCC does not know that tiles touch memory. */
static void multiply_by_tiles(float *square, const float *strip, const float *panel, int64_t pairs)
{
    const int64_t side_bytes = SIDE * sizeof(float), strip_bytes = pairs * (int64_t)sizeof(float);
    atomic_signal_fence(memory_order_seq_cst);
    _tile_loadd(0, square, side_bytes);
    _tile_loadd(1, square + LANES, side_bytes);
    _tile_loadd(2, square + LANES * SIDE, side_bytes);
    _tile_loadd(3, square + LANES * SIDE + LANES, side_bytes);
    for (int64_t k = 0; k < pairs; k += LANES) {
        _tile_loadd(4, strip + k, strip_bytes);
        _tile_loadd(5, strip + LANES * pairs + k, strip_bytes);
        _tile_loadd(6, panel + k * SIDE, side_bytes);
        _tile_loadd(7, panel + k * SIDE + LANES, side_bytes);
        _tile_dpbf16ps(0, 4, 6);
        _tile_dpbf16ps(1, 4, 7);
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
    }
    _tile_stored(0, square, side_bytes);
    _tile_stored(1, square + LANES, side_bytes);
    _tile_stored(2, square + LANES * SIDE, side_bytes);
    _tile_stored(3, square + LANES * SIDE + LANES, side_bytes);
    atomic_signal_fence(memory_order_seq_cst);
}

/* Packs pairs of bf16, padded with zeros, where the depth runs along the rows of `from`. */
static void pair_columns(pt_matrix to, pt_matrix from)
{
    for (int64_t row = 0; row < to.rows; row++) {
        char *target = row_of(to, row).data;
        size_t bytes = row < from.rows ? (size_t)from.cols * sizeof(uint16_t) : 0;
        if (bytes)
            memcpy(target, row_of(from, row).data, bytes);
        memset(target + bytes, 0, (size_t)to.cols * sizeof(float) - bytes);
    }
}

/* Packs them where the depth runs down the columns of `from`. */
static void pair_rows(pt_matrix to, pt_matrix from)
{
    for (int64_t k = 0; k < to.rows; k++) {
        span even = span_of(from, 2 * k, 0, 2 * k < from.rows ? from.cols : 0);
        span odd = span_of(from, 2 * k + 1, 0, 2 * k + 1 < from.rows ? from.cols : 0);
        for (int col = 0; col < SIDE; col += LANES)
            store_floats((float *)to.data + k * SIDE + col,
                         (vec)((uvec)load(even, col) >> 16 | (uvec)load(odd, col)));
    }
}

static void pack(float *to, bool is_strip, pt_matrix from, bool transposed, int64_t pairs,
                 tile_scratch *scratch)
{
    bool depth_runs_along = is_strip != transposed;
    pt_matrix paired =
        pt_matrix_of(transposed ? scratch->unturned : to, PT_F32, depth_runs_along ? SIDE : pairs,
                     depth_runs_along ? pairs : SIDE);
    (depth_runs_along ? pair_columns : pair_rows)(paired, from);
    if (transposed)
        KERNEL(transpose_block)(pt_matrix_of(to, PT_F32, paired.cols, paired.rows), paired);
}

/* `op` is of one strip. */
static void finish(const pt_matmul_op *op, const float *squares)
{
    span bias = row_of(op->bias, 0);
    float scale = pt_scale_of(op->scale);
    for (int64_t row = 0; row < op->out.rows; row++) {
        span out = row_of(op->out, row), addend = row_of(op->addend, row);
        for (int64_t col = 0; col < out.count; col += LANES)
            store(out, col,
                  load_floats(squares + (col - col % SIDE + row) * SIDE + col % SIDE) * scale +
                      (load(bias, col) + load(addend, col)));
    }
}

static void multiply_tile(square_product *multiply, const pt_matmul_op *op, tile_scratch *scratch)
{
    int64_t cols = pt_round_up(op->out.cols, SIDE), depth = depth_of(op);
    for (int64_t k = 0; k < depth; k += 2 * SLAB_PAIRS) {
        pt_matmul_op slab = slab_of(*op, k, 2 * SLAB_PAIRS);
        int64_t pairs = pt_round_up(pt_ceil_div(depth_of(&slab), 2), LANES);
        for (int64_t col = 0; col < cols; col += SIDE)
            pack(scratch->panels + col * pairs, false, cols_of(slab, col, SIDE).b, op->transpose_b,
                 pairs, scratch);
        for (int64_t row = 0; row < op->out.rows; row += SIDE) {
            pt_matmul_op strip = rows_of(slab, row, SIDE);
            float *squares = scratch->sums + row * cols;
            pack(scratch->strip, true, strip.a, op->transpose_a, pairs, scratch);
            if (k == 0)
                memset(squares, 0, (size_t)cols * SIDE * sizeof *squares);
            for (int64_t col = 0; col < cols; col += SIDE)
                multiply(squares + col * SIDE, scratch->strip, scratch->panels + col * pairs,
                         pairs);
            if (k + 2 * SLAB_PAIRS >= depth)
                finish(&strip, squares);
        }
    }
}

static void multiply_share(square_product *multiply, const pt_matmul_op *op, int64_t share,
                           int64_t n_shares, float *scratch)
{
    tiling tiles = choose_tiling((tiling){op, TILE_ROWS, TILE_COLS}, SIDE, SIDE, n_shares);
    pt_task task = share_of(tiles, share, n_shares, scratch);
    for (int64_t i = task.first; i < task.end; i++) {
        pt_matmul_op tile = tile_at(tiles, i);
        multiply_tile(multiply, &tile, (tile_scratch *)scratch);
    }
}

void KERNEL(matmul_by_dots)(const pt_matmul_op *op, int64_t share, int64_t n_shares, float *scratch)
{
    multiply_share(multiply_by_dots, op, share, n_shares, scratch);
}

void KERNEL(matmul_by_tiles)(const pt_matmul_op *op, int64_t share, int64_t n_shares,
                             float *scratch)
{
    static const struct {
        uint8_t palette, first_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {1, .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
    _tile_loadconfig(&shapes);
    multiply_share(multiply_by_tiles, op, share, n_shares, scratch);
    _tile_release();
}
