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

/* square = strip·panel, or square += it. The panel is `padded_pairs` by SIDE, and LANES divides
 * that. Beyond `rows`, `cols` and `pairs` lie zeros, and sums that nothing reads. */
typedef struct {
    float *square;
    const float *strip, *panel;
    int64_t rows, cols, pairs, padded_pairs;
    bool adds;
    bool strip_is_unturned; /* It is laid out as a panel is. */
} meeting;

typedef struct {
    void (*multiply)(const meeting *m);
    bool takes_unturned_strips;
} multiplier;

/* Makes the first `width` vectors of as many rows as fill the registers. The last two arguments are
 * constants. */
INLINE void dot_rows(const meeting *m, int64_t first, int width, bool is_unturned)
{
    enum { N_SUMS = 16 };
    int64_t row_step = is_unturned ? 1 : m->padded_pairs, pair_step = is_unturned ? SIDE : 1;
    const float *strip = m->strip + first * row_step, *panel = m->panel;
    float *square = m->square + first * SIDE;
    vec sums[N_SUMS];
    UNROLLED
    for (int i = 0; i < N_SUMS; i++)
        sums[i] = m->adds ? load_floats(square + i / width * SIDE + i % width * LANES) : splat(0);
    for (int64_t k = m->pairs; k > 0; k--, strip += pair_step, panel += SIDE) {
        UNROLLED
        for (int i = 0; i < N_SUMS; i++)
            sums[i] =
                _mm512_dpbf16_ps(sums[i], (__m512bh)_mm512_set1_ps(strip[i / width * row_step]),
                                 (__m512bh)load_floats(panel + i % width * LANES));
    }
    UNROLLED
    for (int i = 0; i < N_SUMS; i++)
        store_floats(square + i / width * SIDE + i % width * LANES, sums[i]);
}

/* An adapter's products are thin in one of the three dimensions, so no padding is multiplied. */
static void multiply_by_dots(const meeting *m)
{
    if (m->cols <= LANES)
        for (int64_t first = 0; first < m->rows; first += 16)
            m->strip_is_unturned ? dot_rows(m, first, 1, true) : dot_rows(m, first, 1, false);
    else
        for (int64_t first = 0; first < m->rows; first += 8)
            m->strip_is_unturned ? dot_rows(m, first, 2, true) : dot_rows(m, first, 2, false);
}

/* Tiles 0 to 3 are the square's quarters. GCC does not know that tiles touch memory. */
static void multiply_by_tiles(const meeting *m)
{
    float *square = m->square;
    const float *strip = m->strip, *panel = m->panel;
    int64_t pairs = m->padded_pairs;
    if (!m->adds)
        memset(square, 0, sizeof(float[SIDE][SIDE]));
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
    int64_t n_whole = from.cols >= SIDE ? from.rows / 2 : 0;
    for (int64_t k = 0; k < n_whole; k++) {
        UNROLLED
        for (int col = 0; col < SIDE; col += LANES) {
            int64_t even = 2 * k * from.stride + col;
            store_floats((float *)to.data + k * SIDE + col,
                         (vec)((uvec)load_whole(PT_BF16, from.data, even) >> 16 |
                               (uvec)load_whole(PT_BF16, from.data, even + from.stride)));
        }
    }
    for (int64_t k = n_whole; k < to.rows; k++) {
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

/* Stores a whole square's width, where the addend has the output's type or is absent. */
INLINE void finish_whole(pt_dtype dtype, const pt_matmul_op *op, int64_t col, const float *square)
{
    span bias = row_of(op->bias, 0);
    vec biases[2] = {load(bias, col), load(bias, col + LANES)};
    pt_matrix out = op->out, addend = op->addend;
    float scale = pt_scale_of(op->scale);
    for (int64_t row = 0; row < out.rows; row++, square += SIDE) {
        vec sums[2];
        UNROLLED
        for (int i = 0; i < 2; i++) {
            int64_t at = col + i * LANES;
            vec start =
                biases[i] +
                (addend.rows ? load_whole(dtype, addend.data, row * addend.stride + at) : splat(0));
            sums[i] = load_floats(square + i * LANES) * scale + start;
        }
        if (dtype == PT_BF16) {
            __m512bh rounded = _mm512_cvtne2ps_pbh(sums[1], sums[0]);
            memcpy((uint16_t *)out.data + row * out.stride + col, &rounded, sizeof rounded);
            continue;
        }
        store_whole(dtype, out.data, row * out.stride + col, sums[0]);
        store_whole(dtype, out.data, row * out.stride + col + LANES, sums[1]);
    }
}

/* Stores the square that starts at column `first`. `op` is of one strip. */
static void finish(const pt_matmul_op *op, int64_t first, const float *square)
{
    if (first + SIDE <= op->out.cols && (!op->addend.rows || op->addend.dtype == op->out.dtype)) {
        FOR_TYPE(op->out.dtype, finish_whole, op, first, square);
        return;
    }
    span bias = row_of(op->bias, 0);
    float scale = pt_scale_of(op->scale);
    for (int64_t row = 0; row < op->out.rows; row++) {
        span out = row_of(op->out, row), addend = row_of(op->addend, row);
        for (int64_t col = first; col < first + SIDE; col += LANES)
            store(out, col,
                  load_floats(square + row * SIDE + (col - first)) * scale +
                      (load(bias, col) + load(addend, col)));
    }
}

static void multiply_tile(multiplier by, const pt_matmul_op *op, tile_scratch *scratch)
{
    int64_t cols = pt_round_up(op->out.cols, SIDE), depth = depth_of(op);
    for (int64_t k = 0; k < depth; k += 2 * SLAB_PAIRS) {
        pt_matmul_op slab = slab_of(*op, k, 2 * SLAB_PAIRS);
        int64_t pairs = pt_round_up(pt_ceil_div(depth_of(&slab), 2), LANES);
        bool is_last = k + 2 * SLAB_PAIRS >= depth;
        for (int64_t col = 0; col < cols; col += SIDE)
            pack(scratch->panels + col * pairs, false, cols_of(slab, col, SIDE).b, op->transpose_b,
                 pairs, scratch);
        for (int64_t row = 0; row < op->out.rows; row += SIDE) {
            pt_matmul_op strip = rows_of(slab, row, SIDE);
            meeting m = {.strip = scratch->strip,
                         .rows = strip.out.rows,
                         .pairs = pt_ceil_div(depth_of(&slab), 2),
                         .padded_pairs = pairs,
                         .adds = k > 0,
                         .strip_is_unturned = op->transpose_a && by.takes_unturned_strips};
            pack(scratch->strip, !m.strip_is_unturned, strip.a,
                 op->transpose_a && !m.strip_is_unturned, pairs, scratch);
            for (int64_t col = 0; col < cols; col += SIDE) {
                /* The sums of a lone slab are stored at once, so one square in the cache serves. */
                m.square = scratch->sums + (depth > 2 * SLAB_PAIRS ? row * cols + col * SIDE : 0);
                m.panel = scratch->panels + col * pairs;
                m.cols = op->out.cols - col;
                by.multiply(&m);
                if (is_last)
                    finish(&strip, col, m.square);
            }
        }
    }
}

static void multiply_share(multiplier by, const pt_matmul_op *op, int64_t share, int64_t n_shares,
                           float *scratch)
{
    tiling tiles = choose_tiling((tiling){op, TILE_ROWS, TILE_COLS}, SIDE, SIDE, n_shares);
    pt_task task = share_of(tiles, share, n_shares, scratch);
    for (int64_t i = task.first; i < task.end; i++) {
        pt_matmul_op tile = tile_at(tiles, i);
        multiply_tile(by, &tile, (tile_scratch *)scratch);
    }
}

void KERNEL(matmul_by_dots)(const pt_matmul_op *op, int64_t share, int64_t n_shares, float *scratch)
{
    multiply_share((multiplier){multiply_by_dots, .takes_unturned_strips = true}, op, share,
                   n_shares, scratch);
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
    multiply_share((multiplier){.multiply = multiply_by_tiles}, op, share, n_shares, scratch);
    _tile_release();
}
