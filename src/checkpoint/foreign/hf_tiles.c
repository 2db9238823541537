/* Writes exported tensors a tile at a time, so that memory does not grow with the model. */
#include "base/count.h"
#include "checkpoint/foreign/hf_tensors.h"

/* A wider tile would be written transposed in shorter pieces, and a narrower one would have the
 * same blocks read and checked more often. */
enum { TILE_ELEMENTS = 1 << 19, TRANSPOSED_TILE_COLS = 4096, USUAL_TILE_ROWS = 1 << 14 };

/* A tile holds some stored rows of one matrix on their way to the file. It has whole groups and
 * whole heads, so rows only move within it. */
typedef struct {
    const pt_hf_source *source;
    int64_t matrix, first_row, first_col, rows, cols;
    float *values;  /* The rows in our order. */
    int64_t *order; /* For each stored row, its place in `values`. */
    void *stored;
} tile;

int64_t pt_hf_source_row(const pt_hf_source *source, int64_t row)
{
    int64_t within = row < source->n_paired_rows ? row % source->head_rows : INT64_MAX;
    if (within < source->rotated_rows)
        row += within % 2 * (source->rotated_rows / 2) + within / 2 - within;
    return pt_hf_part_row(&source->part, row);
}

/* Reads the tile's columns of some of our rows. */
static pt_status read_rows(const tile *t, pt_range rows, pt_hf_values from, float *values,
                           pt_error *err)
{
    const pt_hf_source *source = t->source;
    const pt_hf_part *part = &source->part;
    pt_box box = {.first = source->first + (t->matrix * part->rows + rows.first) * part->cols +
                           t->first_col,
                  .rows = rows.count,
                  .cols = t->cols,
                  .pitch = part->cols};
    int64_t count = box.rows * box.cols;
    if (source->passed.values)
        return pt_hf_stored_read(&source->passed, part, box.first, count, values, err);
    if (!source->tensor) {
        memset(values, 0, (size_t)count * sizeof *values);
        return PT_OK;
    }
    PT_TRY(from.read(from.context, source->tensor, box, values, err));
    for (int64_t i = 0; source->addend != 0 && i < count; i++)
        values[i] += source->addend;
    for (int64_t i = 0; i < pt_min(source->n_scaled_rows - rows.first, box.rows) * box.cols; i++)
        values[i] = (float)(values[i] * source->factor);
    return PT_OK;
}

/* Returns our rows that the tile holds of a segment. Without groups, the first is all of them. */
static pt_range rows_of_segment(const tile *t, int segment)
{
    const pt_hf_part *part = &t->source->part;
    if (part->n_groups == 1)
        return (pt_range){t->first_row, t->rows};
    int64_t group_rows = part->rows / part->n_groups, first = 0;
    int64_t share = part->segment_rows[segment] / part->n_groups;
    for (int i = 0; i < segment; i++)
        first += part->segment_rows[i];
    return (pt_range){first + t->first_row / group_rows * share, t->rows / group_rows * share};
}

static pt_status read_tile(tile *t, pt_hf_values from, pt_error *err)
{
    int64_t n_read = 0;
    for (int segment = 0; n_read < t->rows; segment++) {
        pt_range rows = rows_of_segment(t, segment);
        PT_TRY(read_rows(t, rows, from, t->values + n_read * t->cols, err));
        for (int64_t row = rows.first; row < rows.first + rows.count; row++)
            t->order[pt_hf_source_row(t->source, row) - t->first_row] = n_read++;
    }
    return PT_OK;
}

static pt_status write_rows(const tile *t, const pt_stored_tensor *tensor, pt_output *output,
                            pt_error *err)
{
    const pt_hf_part *part = &t->source->part;
    int64_t width = pt_dtype_bytes(tensor->dtype);
    for (int64_t row = 0; row < t->rows; row++) {
        const float *values = t->values + t->order[row] * t->cols;
        for (int64_t col = 0; col < t->cols; col++)
            pt_float_store(tensor->dtype, t->stored, row * t->cols + col, values[col]);
    }
    if (t->cols == part->cols)
        return pt_output_write(output, t->stored, t->rows * t->cols * width, err);
    for (int64_t row = 0; row < t->rows; row++) {
        int64_t first = (t->matrix * part->rows + t->first_row + row) * part->cols + t->first_col;
        PT_TRY(pt_output_seek(output, tensor->offset_bytes + first * width, err));
        PT_TRY(pt_output_write(output, (char *)t->stored + row * t->cols * width, t->cols * width,
                               err));
    }
    return PT_OK;
}

/* Each column of a transposed tile is a piece of one stored row. */
static pt_status write_columns(const tile *t, const pt_stored_tensor *tensor, pt_output *output,
                               pt_error *err)
{
    const pt_hf_part *part = &t->source->part;
    int64_t width = pt_dtype_bytes(tensor->dtype);
    for (int64_t col = 0; col < t->cols; col++) {
        for (int64_t row = 0; row < t->rows; row++)
            pt_float_store(tensor->dtype, t->stored, row, t->values[t->order[row] * t->cols + col]);
        int64_t first = (t->matrix * part->cols + t->first_col + col) * part->rows + t->first_row;
        PT_TRY(pt_output_seek(output, tensor->offset_bytes + first * width, err));
        PT_TRY(pt_output_write(output, t->stored, t->rows * width, err));
    }
    return PT_OK;
}

/* One tile's memory serves every tensor, so that its pages are not faulted in again. */
typedef struct {
    pt_arena arena;
    int64_t n_elements, n_rows;
    tile blank;
} tile_memory;

static tile take_tile(tile_memory *m, int64_t rows, int64_t cols)
{
    if (rows * cols > m->n_elements || rows > m->n_rows) {
        pt_arena_free(&m->arena);
        m->n_elements = pt_max(pt_max(m->n_elements, rows * cols), TILE_ELEMENTS);
        m->n_rows = pt_max(pt_max(m->n_rows, rows), USUAL_TILE_ROWS);
        m->blank = (tile){.values = PT_NEW(&m->arena, float, m->n_elements),
                          .order = PT_NEW(&m->arena, int64_t, m->n_rows),
                          .stored = PT_NEW(&m->arena, float, m->n_elements)};
    }
    return m->blank;
}

static pt_status write_tensor(tile_memory *memory, const pt_hf_source *source,
                              const pt_stored_tensor *tensor, pt_hf_values from, pt_output *output,
                              pt_error *err)
{
    const pt_hf_part *part = &source->part;
    if (part->count == 0)
        return PT_OK;
    int64_t multiple = part->n_groups > 1      ? part->rows / part->n_groups
                       : source->n_paired_rows ? source->head_rows
                                               : 1;
    /* A tensor that passes through is read in whole rows. */
    int64_t widest = source->passed.values
                         ? part->cols
                         : pt_min(part->cols, pt_max(TILE_ELEMENTS / multiple, 1));
    if (part->transposed)
        widest = pt_min(widest, TRANSPOSED_TILE_COLS);
    int64_t tallest = pt_min(pt_max(TILE_ELEMENTS / widest / multiple, 1) * multiple, part->rows);
    tile t = take_tile(memory, tallest, widest);
    t.source = source;
    for (t.matrix = 0; t.matrix < part->n_matrices; t.matrix++)
        for (t.first_row = 0; t.first_row < part->rows; t.first_row += tallest)
            for (t.first_col = 0; t.first_col < part->cols; t.first_col += widest) {
                t.rows = pt_min(part->rows - t.first_row, tallest);
                t.cols = pt_min(part->cols - t.first_col, widest);
                PT_TRY(read_tile(&t, from, err));
                PT_TRY(part->transposed ? write_columns(&t, tensor, output, err)
                                        : write_rows(&t, tensor, output, err));
            }
    return PT_OK;
}

pt_status pt_hf_tensors_write(pt_hf_tensors tensors, pt_hf_values values, pt_output *output,
                              pt_error *err)
{
    pt_status status = PT_OK;
    tile_memory memory = {0};
    for (int64_t i = 0; i < tensors.count && status == PT_OK; i++)
        status =
            write_tensor(&memory, &tensors.sources[i], &tensors.stored[i], values, output, err);
    pt_arena_free(&memory.arena);
    return status;
}
