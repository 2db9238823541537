#include "checkpoint/state/weight_source.h"

#include "base/count.h"
#include "model/blocks.h"

enum { PIECE_ELEMENTS = 1 << 18 };

static int64_t stored_vocabulary(const pt_weight_source *s)
{
    if (s->from.saved)
        return s->from.saved->config->model.vocab_size;
    if (s->from.merged)
        return pt_merged_base(s->from.merged)->model->tensors[PT_WORD_EMBEDDING_ROW].rows;
    const pt_model_config *model = &s->config->model;
    bool is_imported = s->from.base && s->from.base->imported;
    return is_imported && model->imported_vocab_size ? model->imported_vocab_size
                                                     : model->vocab_size;
}

static pt_tensor as_stored(const pt_weight_source *s, const pt_tensor *tensor)
{
    return pt_tensor_with_vocabulary(tensor, stored_vocabulary(s));
}

bool pt_weight_source_has(const pt_weight_source *s, const pt_tensor *tensor)
{
    if (s->from.saved)
        return pt_manifest_find(&s->from.saved->manifest, tensor->name) != NULL;
    if (s->from.base)
        return pt_base_has(s->from.base, tensor);
    if (s->from.peft)
        return pt_peft_weights_has(s->from.peft, tensor);
    pt_tensor stored = as_stored(s, tensor);
    return s->from.merged && pt_merged_has(s->from.merged, &stored);
}

static pt_status read_stored(const pt_weight_source *s, const pt_tensor *tensor, pt_box box,
                             float *values, pt_error *err)
{
    if (s->from.base)
        return pt_base_read(s->from.base, tensor, box, values, err);
    if (s->from.peft)
        return pt_peft_weights_read(s->from.peft, tensor, box, values, err);
    pt_tensor stored = as_stored(s, tensor);
    return s->from.saved ? pt_reader_read_weights(s->from.saved, &stored, box, values, err)
                         : pt_merged_read(s->from.merged, &stored, box, values, err);
}

/* Each rank that holds a new row sums all the stored ones, in order. */
static pt_status find_mean(pt_weight_source *s, const pt_tensor *table, pt_error *err)
{
    int64_t n_rows = stored_vocabulary(s), cols = table->cols;
    int64_t most_rows = pt_max(PIECE_ELEMENTS / cols, 1);
    float *piece = PT_NEW(&s->arena, float, most_rows *cols);
    double *sums = PT_NEW(&s->arena, double, cols);
    for (int64_t row = 0; row < n_rows; row += most_rows) {
        pt_range range = {.first = row * cols, .count = pt_min(most_rows, n_rows - row) * cols};
        PT_TRY(read_stored(s, table, pt_box_of(range), piece, err));
        for (const float *values = piece; values < piece + range.count; values += cols)
            for (int64_t col = 0; col < cols; col++)
                sums[col] += values[col];
    }
    s->mean = PT_NEW(&s->arena, float, cols);
    for (int64_t col = 0; col < cols; col++)
        s->mean[col] = (float)(sums[col] / (double)n_rows);
    s->averaged = table;
    return PT_OK;
}

static pt_status read_grown(pt_weight_source *s, const pt_tensor *table, pt_range range,
                            float *values, pt_error *err)
{
    pt_range stored = pt_range_overlap(range, (pt_range){0, stored_vocabulary(s) * table->cols});
    if (stored.count)
        PT_TRY(read_stored(s, table, pt_box_of(stored), values, err));
    if (stored.count < range.count && s->averaged != table)
        PT_TRY(find_mean(s, table, err));
    for (int64_t i = stored.count; i < range.count; i++)
        values[i] = s->mean[(range.first + i) % table->cols];
    return PT_OK;
}

pt_status pt_weight_source_read(pt_weight_source *s, const pt_tensor *tensor, pt_box box,
                                float *values, pt_error *err)
{
    if (as_stored(s, tensor).rows >= tensor->rows)
        return read_stored(s, tensor, box, values, err);
    for (int64_t i = 0; i < box.rows; i++)
        PT_TRY(read_grown(s, tensor, (pt_range){box.first + i * box.pitch, box.cols},
                          values + i * box.cols, err));
    return PT_OK;
}
