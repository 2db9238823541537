/* Products of bf16 matrices by AVX-512's dot products. A task packs a slab of b into panels that
 * are one vector wide, and that stay in the second-level cache while each strip of a meets them.
 * The strips are read where they lie, unless a is transposed, so a skinny product costs little more
 * than one pass over its large operand. Each element is summed in fp32 in order of depth, whatever
 * the tiling. */
#include "device/cpu/kernels/matmul_pairs.h"

enum {
    ROWS = 8,   /* The rows of a strip, */
    PANELS = 3, /* and the panels that it meets at once, whose sums fill the registers. */
    /* A lone panel needs taller strips, or each sum would wait for its last term. */
    TALL_ROWS = 2 * ROWS,
    SLAB_PAIRS = 384,
    TURNED_SLAB_PAIRS = 256, /* A transposed a is packed for each tile, so it takes wider ones. */
    TILE_COLS = 1536,
    CACHED_FLOATS = 160 << 10, /* What the panels may take of the cache. */
    BAND_ROWS = 64,            /* A transposed a is packed at least so many rows at a time. */
    SUM_FLOATS = 1 << 20,
    PACKED_FLOATS = 2 * CACHED_FLOATS,
};

typedef struct {
    float rows[LANES * SLAB_PAIRS];
    float packed[PACKED_FLOATS]; /* b's panels, then those of a band of a transposed a. */
    float sums[SUM_FLOATS];      /* [strip][panel][row][lane] */
} tile_scratch;
_Static_assert(sizeof(tile_scratch) <= PT_SCRATCH_FLOATS * sizeof(float), "scratch is too small");

/* Panel p holds pair k of its columns at data + p·pitch + k·LANES. */
typedef struct {
    float *data;
    int64_t count, pitch;
} panels;

/* The spare row keeps the panels' rows out of each other's sets in the cache. */
static int64_t panel_pitch(int64_t pairs)
{
    return (pt_round_up(pairs, LANES) + 1) * LANES;
}

/* Packs the columns of `from`, down which the depth runs. */
static panels pack_down(float *to, pt_matrix from)
{
    int64_t pairs = pt_ceil_div(from.rows, 2);
    panels p = {.data = to, .count = pt_ceil_div(from.cols, LANES), .pitch = panel_pitch(pairs)};
    pair_rows(
        (pt_matrix){.data = to, .dtype = PT_F32, .rows = pairs, .cols = from.cols, .stride = LANES},
        p.pitch, from);
    return p;
}

/* Packs the rows of `from`, along which the depth runs. */
static panels pack_across(float *to, pt_matrix from, float *room)
{
    int64_t pairs = pt_round_up(pt_ceil_div(from.cols, 2), LANES);
    panels p = {.data = to, .count = pt_ceil_div(from.rows, LANES), .pitch = panel_pitch(pairs)};
    pt_matrix unturned = pt_matrix_of(room, PT_F32, LANES, pairs);
    for (int64_t i = 0; i < p.count; i++) {
        pair_columns(unturned,
                     pt_matrix_rows(from, i * LANES, pt_min(LANES, from.rows - i * LANES)));
        KERNEL(transpose_block)(pt_matrix_of(to + i * p.pitch, PT_F32, pairs, LANES), unturned);
    }
    return p;
}

/* Pair k of row r is at data + r·row_bytes + 4·k. In a packed strip it is the float r + k·LANES. */
typedef struct {
    const char *data;
    int64_t row_bytes, pairs;
    bool is_packed, is_tall;
} strip;

/* The strip that starts at `row` of a transposed a, which is packed as b is. */
static strip strip_in(panels a, int64_t row, int64_t pairs)
{
    const float *start = a.data + row / LANES * a.pitch + row % LANES;
    return (strip){.data = (const char *)start, .pairs = pairs, .is_packed = true};
}

/* The size of a strip's meeting with some panels. Its sums lie as [panel][row]. */
typedef struct {
    int n_rows, n_panels;
} meeting;

INLINE void add_pair(vec *sums, meeting m, const char *a, int64_t row_bytes, const float *b,
                     int64_t pitch)
{
    vec right[PANELS];
    UNROLLED
    for (int p = 0; p < m.n_panels; p++)
        right[p] = load_floats(b + p * pitch);
    UNROLLED
    for (int row = 0; row < m.n_rows; row++) {
        /* Hides where the lower half starts, or GCC keeps more offsets than it has registers. */
        if (row == ROWS) {
            a += ROWS * row_bytes;
            __asm__("" : "+r"(a));
        }
        float left;
        memcpy(&left, a + row % ROWS * row_bytes, sizeof left);
        UNROLLED
        for (int p = 0; p < m.n_panels; p++) {
            vec *sum = &sums[p * ROWS + row];
            *sum = _mm512_dpbf16_ps(*sum, (__m512bh)_mm512_set1_ps(left), (__m512bh)right[p]);
        }
    }
}

/* The last two arguments are constants. */
INLINE void meet_panels(float *held, bool add, strip a, panels b, meeting m, bool is_packed)
{
    vec sums[PANELS * ROWS];
    UNROLLED
    for (int p = 0; p < m.n_panels; p++) {
        UNROLLED
        for (int i = p * ROWS; i < p * ROWS + m.n_rows; i++)
            sums[i] = add ? load_floats(held + i * LANES) : splat(0);
    }
    int64_t row_bytes = is_packed ? 4 : a.row_bytes, pair_bytes = is_packed ? 4 * LANES : 4;
    for (int64_t k = 0; k < a.pairs; k++, a.data += pair_bytes, b.data += LANES) {
        /* Each line of the next strip is fetched while the one above it is in use. */
        if (!is_packed)
            __builtin_prefetch(pt_offset(a.data, (m.n_rows + (k & (m.n_rows - 1))) * row_bytes), 0,
                               2);
        add_pair(sums, m, a.data, row_bytes, b.data, b.pitch);
    }
    UNROLLED
    for (int p = 0; p < m.n_panels; p++) {
        UNROLLED
        for (int i = p * ROWS; i < p * ROWS + m.n_rows; i++)
            store_floats(held + i * LANES, sums[i]);
    }
}

/* held = strip·panels, or held += it, for the first PANELS of them at most. */
static __attribute__((noinline)) void meet(float *held, bool add, const strip *a, const panels *b)
{
#define MEET(n_rows, n_panels)                                                                     \
    (a->is_packed ? meet_panels(held, add, *a, *b, (meeting){n_rows, n_panels}, true)              \
                  : meet_panels(held, add, *a, *b, (meeting){n_rows, n_panels}, false))
    if (b->count >= PANELS)
        MEET(ROWS, PANELS);
    else if (b->count == 2)
        MEET(ROWS, 2);
    else if (a->is_tall)
        MEET(TALL_ROWS, 1);
    else
        MEET(ROWS, 1);
#undef MEET
}

/* The instruction rounds as store_whole() does, since no sum here is subnormal. */
INLINE void store_result(pt_dtype dtype, void *data, int64_t col, vec x)
{
    if (dtype == PT_BF16)
        *(loose_half_vec *)((uint16_t *)data + col) = (half_vec)_mm512_cvtneps_pbh(x);
    else
        store_whole(dtype, data, col, x);
}

/* Writes the meeting of the strip at row `first` with the panels from `col` on. */
INLINE void finish(pt_dtype dtype, const pt_matmul_op *op, int64_t first, int64_t n_rows,
                   int64_t col, const float *held)
{
    float scale = pt_scale_of(op->scale);
    int64_t n_cols = pt_min(PANELS * LANES, op->out.cols - col);
    span bias = span_of(op->bias, 0, col, n_cols), out = span_of(op->out, first, col, n_cols);
    span addend = span_of(op->addend, first, col, n_cols);
    int64_t out_stride = op->out.stride, addend_stride = op->addend.stride;
    if (n_cols == PANELS * LANES && !bias.count && (!addend.count || addend.dtype == dtype)) {
        for (int64_t row = 0; row < n_rows; row++, held += LANES) {
            UNROLLED
            for (int i = 0; i < PANELS * LANES; i += LANES) {
                vec start = addend.count ? load_whole(dtype, addend.data, row * addend_stride + i)
                                         : splat(0);
                store_result(dtype, out.data, row * out_stride + i,
                             load_floats(held + i * ROWS) * scale + start);
            }
        }
        return;
    }
    for (int64_t row = first; row < first + n_rows; row++, held += LANES)
        for (int64_t i = 0; i < n_cols; i += LANES)
            store(row_of(op->out, row), col + i,
                  load_floats(held + i * ROWS) * scale +
                      (load(bias, i) + load(row_of(op->addend, row), col + i)));
}

/* Fetches what finish() will touch of a strip's meeting with the panels from `col` on. */
INLINE void fetch_ahead(pt_matrix m, int64_t first_row, int64_t col)
{
    enum { LINE_BYTES = 64 };
    int bytes = PANELS * LANES * (m.dtype == PT_F32 ? 4 : 2);
    UNROLLED
    for (int row = 0; row < ROWS; row++)
        for (int at = 0; at < bytes; at += LINE_BYTES)
            __builtin_prefetch(pt_offset(span_of(m, first_row + row, col, 0).data, at), 0, 2);
}

/* One slab of the depth of one tile. */
typedef struct {
    pt_matmul_op op;
    panels b;
    bool is_first, is_last;
    tile_scratch *scratch;
} slab;

static int strip_height(const slab *s)
{
    return s->b.count == 1 ? TALL_ROWS : ROWS;
}

static void multiply_strip(const slab *s, int64_t row, strip a)
{
    const pt_matmul_op *op = &s->op;
    int64_t n_rows = pt_min(strip_height(s), op->out.rows - row);
    a.is_tall = n_rows > ROWS;
    panels b = s->b;
    for (int64_t col = 0; b.count > 0; col += PANELS * LANES) {
        if (s->is_last)
            fetch_ahead(op->out, row + ROWS, col);
        if (s->is_last && op->addend.rows && op->addend.data != op->out.data)
            fetch_ahead(op->addend, row + ROWS, col);
        /* Only sums that wait for another slab need places of their own. */
        int64_t place = s->is_first && s->is_last ? 0 : row * s->b.count * LANES + col * ROWS;
        float *held = s->scratch->sums + place;
        meet(held, !s->is_first, &a, &b);
        if (s->is_last)
            FOR_TYPE(op->out.dtype, finish, op, row, n_rows, col, held);
        b.data += PANELS * b.pitch;
        b.count -= PANELS;
    }
}

static void multiply_rows(const slab *s)
{
    pt_matrix a = s->op.a;
    int64_t pairs = pt_ceil_div(a.cols, 2);
    int height = strip_height(s);
    for (int64_t row = 0; row < a.rows; row += height) {
        pt_matrix rows = pt_matrix_rows(a, row, pt_min(height, a.rows - row));
        strip lying = {.data = rows.data, .row_bytes = 2 * a.stride, .pairs = pairs};
        /* A strip that lacks rows, or half of its last pair, is padded in a copy. */
        if (rows.rows < height || a.cols % 2) {
            pair_columns(pt_matrix_of(s->scratch->rows, PT_F32, height, pairs), rows);
            lying.data = (const char *)s->scratch->rows;
            lying.row_bytes = 4 * pairs;
        }
        multiply_strip(s, row, lying);
    }
}

/* Wide bands are read faster, so they take whatever b leaves of the cache. */
static void multiply_columns(const slab *s)
{
    pt_matrix a = s->op.a;
    int64_t pairs = pt_ceil_div(a.rows, 2), spare = CACHED_FLOATS / s->b.pitch - s->b.count;
    int64_t band_rows = pt_max(spare * LANES / BAND_ROWS, 1) * BAND_ROWS;
    for (int64_t first = 0; first < a.cols; first += band_rows) {
        int64_t count = pt_min(band_rows, a.cols - first);
        panels band =
            pack_down(s->b.data + s->b.count * s->b.pitch, pt_matrix_cols(a, first, count));
        for (int64_t row = 0; row < count; row += strip_height(s))
            multiply_strip(s, first + row, strip_in(band, row, pairs));
    }
}

/* The depth of each of the fewest equal slabs. */
static int64_t slab_depth(const pt_matmul_op *op)
{
    int64_t pairs = pt_ceil_div(depth_of(op), 2);
    int64_t n_slabs = pt_ceil_div(pairs, op->transpose_a ? TURNED_SLAB_PAIRS : SLAB_PAIRS);
    return 2 * pt_round_up(pt_ceil_div(pairs, n_slabs), LANES);
}

static void multiply_tile(const pt_matmul_op *op, tile_scratch *scratch)
{
    int64_t depth = depth_of(op), step = slab_depth(op);
    for (int64_t k = 0; k < depth; k += step) {
        slab s = {.op = slab_of(*op, k, step),
                  .is_first = k == 0,
                  .is_last = k + step >= depth,
                  .scratch = scratch};
        s.b = op->transpose_b ? pack_across(scratch->packed, s.op.b, scratch->rows)
                              : pack_down(scratch->packed, s.op.b);
        (op->transpose_a ? multiply_columns : multiply_rows)(&s);
    }
}

void KERNEL(matmul_by_dots)(const pt_matmul_op *op, int64_t share, int64_t n_shares, float *scratch)
{
    enum { COLS = PANELS * LANES };
    int64_t fitting = CACHED_FLOATS / panel_pitch(slab_depth(op) / 2) / PANELS * COLS;
    tiling largest = {.op = op, .tile_cols = pt_min(fitting, TILE_COLS)};
    largest.tile_rows = SUM_FLOATS / largest.tile_cols / LANES * LANES;
    if (slab_depth(op) >= depth_of(op))
        largest.tile_rows = op->out.rows;
    tiling tiles = choose_tiling(largest, LANES, COLS, n_shares);
    pt_task task = share_of(tiles, share, n_shares, scratch);
    for (int64_t i = task.first; i < task.end; i++) {
        pt_matmul_op tile = tile_at(tiles, i);
        multiply_tile(&tile, (tile_scratch *)scratch);
    }
}

/* Rounds fp32 into rows of bf16, and pads them with zeros to the size of `to`. */
static void round_rows(pt_matrix to, pt_matrix from)
{
    from.dtype = PT_F32;
    for (int64_t row = 0; row < to.rows; row++) {
        span source = span_of(from, row, 0, row < from.rows ? from.cols : 0);
        for (int64_t col = 0; col < to.cols; col += LANES)
            store_result(PT_BF16, to.data, row * to.stride + col, load(source, col));
    }
}

INLINE uvec bf16_bits(vec x)
{
    x86_half_vec rounded = (x86_half_vec)_mm512_cvtneps_pbh(x);
    return (uvec)_mm512_cvtepu16_epi32(rounded);
}

/* As pack_down(), from fp32. */
static panels round_down(float *to, pt_matrix from)
{
    int64_t pairs = pt_ceil_div(from.rows, 2);
    panels p = {.data = to, .count = pt_ceil_div(from.cols, LANES), .pitch = pairs * LANES};
    from.dtype = PT_F32;
    for (int64_t k = 0; k < pairs; k++) {
        span even = row_of(from, 2 * k);
        span odd = span_of(from, 2 * k + 1, 0, 2 * k + 1 < from.rows ? from.cols : 0);
        for (int64_t i = 0; i < p.count; i++)
            store_floats(
                to + i * p.pitch + k * LANES,
                (vec)(bf16_bits(load(even, i * LANES)) | bf16_bits(load(odd, i * LANES)) << 16));
    }
    return p;
}

/* c = strip·panels, or c += it, for c's first rows and columns. The last argument is a constant. */
INLINE void meet_in_place(pt_matrix c, bool add, strip a, panels b, int n_panels)
{
    vec sums[PANELS * ROWS] = {0};
    int64_t row_bytes = a.is_packed ? 4 : a.row_bytes, pair_bytes = a.is_packed ? 4 * LANES : 4;
    for (int64_t k = a.pairs; k > 0; k--, a.data += pair_bytes, b.data += LANES)
        add_pair(sums, (meeting){ROWS, n_panels}, a.data, row_bytes, b.data, b.pitch);
    UNROLLED
    for (int row = 0; row < ROWS; row++) {
        UNROLLED
        for (int p = 0; p < n_panels; p++) {
            float *to = pt_offset(c.data, 4 * (row * c.stride + p * LANES));
            vec sum = sums[p * ROWS + row];
            if (row < c.rows)
                store_floats(to, add ? load_floats(to) + sum : sum);
        }
    }
}

void KERNEL(product_by_dots)(pt_matrix c, pt_matrix a, bool transpose_a, pt_matrix b, bool add)
{
    _Alignas(64) float left[PT_MOST_ROUNDED / 2], right[PT_MOST_ROUNDED / 2];
    panels all = round_down(right, pt_matrix_cols(b, 0, c.cols)), turned = {0};
    int64_t pairs = pt_ceil_div(b.rows, 2), width = pt_round_up(b.rows, LANES);
    if (transpose_a)
        turned = round_down(left, block_of(a, 0, 0, b.rows, c.rows));
    else
        round_rows(pt_matrix_of(left, PT_BF16, pt_round_up(c.rows, ROWS), width),
                   block_of(a, 0, 0, c.rows, b.rows));
    for (int64_t row = 0; row < c.rows; row += ROWS) {
        strip rows = transpose_a ? strip_in(turned, row, pairs)
                                 : (strip){.data = (const char *)(left + row * width / 2),
                                           .row_bytes = 2 * width,
                                           .pairs = pairs};
        /* Two panels at a time, since attention's blocks have two or four. */
        panels some = all;
        for (int64_t col = 0; col < c.cols; col += 2 * LANES, some.data += 2 * all.pitch) {
            pt_matrix rest = {.data = (float *)c.data + row * c.stride + col,
                              .rows = c.rows - row,
                              .stride = c.stride};
            if (col + LANES < c.cols)
                meet_in_place(rest, add, rows, some, 2);
            else
                meet_in_place(rest, add, rows, some, 1);
        }
    }
}
