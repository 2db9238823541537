#include "checkpoint/foreign/hf_stored.h"

#include "base/count.h"
#include "base/minifloat.h"
#include "base/text.h"

/* Each function below reads a span of one matrix, in the order of its stored rows. */
typedef struct {
    const pt_hf_stored *stored;
    const pt_hf_part *part;
    int64_t index; /* Among the part's matrices. */
    pt_arena *scratch;
} matrix;

static int64_t first_element(const matrix *m)
{
    return m->index * m->part->rows * m->part->cols;
}

static pt_status read_floats(const matrix *m, pt_range span, float *values, pt_error *err)
{
    pt_stored_tensor one = *m->stored->values;
    if (!m->part->transposed)
        return pt_safetensors_read(&one, first_element(m) + span.first, span.count, values, err);
    one.offset_bytes += first_element(m) * pt_dtype_bytes(one.dtype);
    one.shape += one.n_dims - 2;
    one.n_dims = 2;
    return pt_safetensors_read_transposed(&one, span.first, span.count, values, err);
}

static pt_status read_fp8(const matrix *m, pt_range span, float *values, pt_error *err)
{
    const pt_quantisation *q = &m->stored->quantisation;
    int64_t cols = m->part->cols, end = span.first + span.count;
    int64_t n_across = pt_ceil_div(cols, q->block_cols);
    int64_t n_down = pt_ceil_div(m->part->rows, q->block_rows);
    int64_t first_band = span.first / cols / q->block_rows;
    int64_t n_scales = ((end - 1) / cols / q->block_rows + 1 - first_band) * n_across;
    uint8_t *codes = PT_NEW(m->scratch, uint8_t, span.count);
    float *scales = PT_NEW(m->scratch, float, n_scales);
    PT_TRY(pt_safetensors_read_bytes(m->stored->values, first_element(m) + span.first, span.count,
                                     codes, err));
    PT_TRY(pt_safetensors_read(m->stored->scales, (m->index * n_down + first_band) * n_across,
                               n_scales, scales, err));

    float decoded[UINT8_MAX + 1];
    for (int code = 0; code <= UINT8_MAX; code++)
        decoded[code] = pt_minifloat_to_f32(PT_E4M3, (uint8_t)code);
    for (int64_t at = span.first; at < end;) {
        int64_t row = at / cols, block = at % cols / q->block_cols;
        float scale = scales[(row / q->block_rows - first_band) * n_across + block];
        int64_t stop = pt_min(end, row * cols + pt_min(cols, (block + 1) * q->block_cols));
        for (; at < stop; at++)
            values[at - span.first] = decoded[codes[at - span.first]] * scale;
    }
    return PT_OK;
}

/* A scale is the exponent's bits of a float, except that 0 is 2⁻¹²⁷ and 255 is NaN. */
static float mxfp4_scale(uint8_t code)
{
    return code == UINT8_MAX ? NAN : code ? pt_power_of_two(code - 127) : 0x1p-127f;
}

/* The codes are output-major, whatever the unquantised tensor is. A byte's low half comes first. */
static pt_status read_mxfp4(const matrix *m, pt_range span, float *values, pt_error *err)
{
    enum { BLOCK_BYTES = PT_MXFP4_BLOCK / 2 };
    int64_t first = first_element(m) + span.first, first_block = first / PT_MXFP4_BLOCK;
    int64_t n_blocks = pt_ceil_div(first + span.count, PT_MXFP4_BLOCK) - first_block;
    uint8_t *codes = PT_NEW(m->scratch, uint8_t, n_blocks * BLOCK_BYTES);
    uint8_t *scales = PT_NEW(m->scratch, uint8_t, n_blocks);
    PT_TRY(pt_safetensors_read_bytes(m->stored->values, first_block * BLOCK_BYTES,
                                     n_blocks * BLOCK_BYTES, codes, err));
    PT_TRY(pt_safetensors_read_bytes(m->stored->scales, first_block, n_blocks, scales, err));

    float pairs[UINT8_MAX + 1][2];
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        pairs[byte][0] = pt_minifloat_to_f32(PT_E2M1, (uint8_t)(byte & 0xf));
        pairs[byte][1] = pt_minifloat_to_f32(PT_E2M1, (uint8_t)(byte >> 4));
    }
    for (int64_t b = 0; b < n_blocks; b++) {
        float block[BLOCK_BYTES][2], scale = mxfp4_scale(scales[b]);
        for (int i = 0; i < BLOCK_BYTES; i++)
            for (int half = 0; half < 2; half++)
                block[i][half] = pairs[codes[b * BLOCK_BYTES + i]][half] * scale;
        int64_t start = (first_block + b) * PT_MXFP4_BLOCK;
        int64_t from = pt_max(start, first),
                to = pt_min(start + PT_MXFP4_BLOCK, first + span.count);
        memcpy(values + (from - first), (const float *)block + (from - start),
               (size_t)(to - from) * sizeof *values);
    }
    return PT_OK;
}

/* No quantiser writes such a value, so the file is damaged. */
static pt_status check_finite(const matrix *m, pt_range span, const float *values, pt_error *err)
{
    enum { EXPONENT_BITS = 0x7f800000 };
    int is_damaged = 0;
    for (int64_t i = 0; i < span.count; i++)
        is_damaged |= (pt_bits_of_f32(values[i]) & EXPONENT_BITS) == EXPONENT_BITS;
    if (!is_damaged)
        return PT_OK;
    int64_t at = 0;
    while (isfinite(values[at]))
        at++;
    return pt_fail(err, PT_ERR_INPUT,
                   "\"%s\" is damaged: element %s of tensor \"%s\", times its scale in \"%s\", is "
                   "not finite. Download or copy it again.",
                   m->stored->values->path, pt_text_count(first_element(m) + span.first + at).text,
                   m->stored->values->name, m->stored->scales->name);
}

static pt_status read_span(const matrix *m, pt_range span, float *values, pt_error *err)
{
    if (!m->stored->scales)
        return read_floats(m, span, values, err);
    bool is_fp8 = m->stored->quantisation.method == PT_FP8_BLOCKS;
    PT_TRY((is_fp8 ? read_fp8 : read_mxfp4)(m, span, values, err));
    return check_finite(m, span, values, err);
}

/* Reads a span of our order that lies in one segment. The other segments' rows between its own are
 * read too, which costs less than a read for each row. */
static pt_status read_grouped(const matrix *m, pt_range span, float *values, pt_error *err)
{
    int64_t cols = m->part->cols, first_row = span.first / cols;
    int64_t last_row = (span.first + span.count - 1) / cols;
    int64_t first_stored = pt_hf_part_row(m->part, first_row);
    int64_t count = (pt_hf_part_row(m->part, last_row) + 1 - first_stored) * cols;
    float *stored = PT_NEW(m->scratch, float, count);
    PT_TRY(read_span(m, (pt_range){first_stored * cols, count}, stored, err));
    for (int64_t row = first_row; row <= last_row; row++) {
        pt_range piece = pt_range_overlap(span, (pt_range){row * cols, cols});
        memcpy(values + (piece.first - span.first),
               stored + (pt_hf_part_row(m->part, row) - first_stored) * cols + piece.first % cols,
               (size_t)piece.count * sizeof *values);
    }
    return PT_OK;
}

/* Returns where the piece that can be read at once from element `at` of a matrix ends. */
static int64_t piece_end(const pt_hf_part *part, int64_t at)
{
    enum { MOST_ELEMENTS = 1 << 18 }; /* This bounds the scratch memory. */
    int64_t end = part->n_groups == 1 ? part->rows * part->cols : 0;
    for (int segment = 0; end <= at; segment++)
        end += part->segment_rows[segment] * part->cols;
    return pt_min(end, at + MOST_ELEMENTS);
}

pt_status pt_hf_stored_read(const pt_hf_stored *stored, const pt_hf_part *part, int64_t first,
                            int64_t count, float *values, pt_error *err)
{
    int64_t size = part->rows * part->cols;
    pt_status status = PT_OK;
    for (int64_t done = 0; done < count && status == PT_OK;) {
        pt_arena scratch = {0};
        int64_t at = (first + done) % size;
        matrix m = {
            .stored = stored, .part = part, .index = (first + done) / size, .scratch = &scratch};
        pt_range span = {at, pt_min(count - done, piece_end(part, at) - at)};
        status = (part->n_groups == 1 ? read_span : read_grouped)(&m, span, values + done, err);
        done += span.count;
        pt_arena_free(&scratch);
    }
    return status;
}
