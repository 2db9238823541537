#include "checkpoint/adapters/merged.h"

#include "base/count.h"
#include "checkpoint/adapters/factors.h"
#include "config/record/record.h"

/* One adapter's factors for one expert, or for a dense layer. */
typedef struct {
    const pt_tensor *tensor; /* A's row of the tensor table. */
    pt_range rows;           /* The rows of one matrix of the base that it adds to. */
    float *a, *b;            /* a: (rank, inputs); b: (rows.count, rank) */
} term;

struct pt_merged {
    pt_arena arena;
    pt_reader *saved;
    pt_model model; /* It has the adapters' rows too. */
    pt_base base;

    /* These describe the tensor that was read last, and hold the factors of one of its matrices. */
    pt_arena factors;
    const char *name;
    const pt_tensor *weight;
    term terms[PT_MAX_SEGMENTS];
    int n_terms;
    int64_t expert;
};

pt_status pt_merged_config(const pt_config **out, pt_arena *arena, const pt_config *run,
                           pt_error *err)
{
    *out = run;
    if (!run->peft.enabled)
        return PT_OK;
    json_t *record = pt_record_of(run), *value;
    const char *key;
    void *next;
    json_object_foreach_safe(record, next, key, value) if (strncmp(key, "peft.", strlen("peft.")) ==
                                                           0) json_object_del(record, key);
    pt_model model = pt_model_build(arena, run);
    for (int i = 0; i < model.n_tensors; i++)
        if (pt_factor_is_of_head(&model.tensors[i]))
            json_object_set_new(record, "model.share_embeddings_and_output_weights", json_false());
    pt_status status = pt_record_restore(out, arena, record, err);
    json_decref(record);
    return status;
}

pt_status pt_merged_open(pt_merged **out, pt_reader *saved, const char *base_path, pt_error *err)
{
    pt_arena arena = {0};
    pt_merged *m = *out = PT_NEW(&arena, pt_merged, 1);
    *m = (pt_merged){.arena = arena, .saved = saved};
    m->model = pt_model_build(&m->arena, saved->config);
    if (saved->manifest.frozen.path)
        return pt_base_open(&m->base, saved, base_path, &m->model, err);
    m->base = pt_base_of_checkpoint(saved, &m->model);
    return PT_OK;
}

void pt_merged_close(pt_merged *merged)
{
    if (!merged)
        return;
    pt_base_close(&merged->base);
    pt_arena_free(&merged->factors);
    pt_arena arena = merged->arena;
    pt_arena_free(&arena);
}

pt_base *pt_merged_base(pt_merged *merged)
{
    return &merged->base;
}

/* The adapter of a tied output layer has the embedding for its base, and yet adds to the output
 * layer alone. */
static void select_tensor(pt_merged *m, const char *name)
{
    const pt_tensor *tensors = m->model.tensors;
    pt_arena_free(&m->factors);
    m->name = pt_arena_printf(&m->factors, "%s", name);
    m->weight = NULL;
    m->n_terms = 0;
    m->expert = -1;
    for (const pt_tensor *t = tensors; t < tensors + m->model.n_tensors; t++) {
        if (strcmp(t->name, name) == 0)
            m->weight = t;
        if (t->adapter.factor != PT_FACTOR_A ||
            strcmp(pt_factor_is_of_head(t) ? PT_HEAD_WEIGHT : tensors[t->adapter.base].name,
                   name) != 0)
            continue;
        m->weight = &tensors[t->adapter.base];
        m->terms[m->n_terms++] =
            (term){.tensor = t,
                   .rows = pt_factor_base_rows(t, m->weight),
                   .a = PT_NEW(&m->factors, float, pt_factor_matrix(t, 0).count),
                   .b = PT_NEW(&m->factors, float, pt_factor_matrix(t + 1, 0).count)};
    }
}

static pt_status select_expert(pt_merged *m, int64_t expert, pt_error *err)
{
    if (m->expert == expert)
        return PT_OK;
    m->expert = -1;
    for (const term *t = m->terms; t < m->terms + m->n_terms; t++) {
        const pt_tensor *a = t->tensor, *b = a + 1;
        PT_TRY(
            pt_reader_read_weights(m->saved, a, pt_box_of(pt_factor_matrix(a, expert)), t->a, err));
        PT_TRY(
            pt_reader_read_weights(m->saved, b, pt_box_of(pt_factor_matrix(b, expert)), t->b, err));
    }
    m->expert = expert;
    return PT_OK;
}

/* Adds `cols` of one row of scale·B·A. Each sum runs over the rank in order, so a value does not
 * depend on the box that it is read in. */
static void add_product(const term *t, int64_t row, pt_range cols, float *values)
{
    typedef float lanes __attribute__((vector_size(16), aligned(4)));
    enum { LANES = sizeof(lanes) / sizeof(float), VECTORS = 8, WIDTH = LANES * VECTORS };
    int64_t rank = t->tensor[1].cols, pitch = t->tensor->cols, col = 0;
    const float *a = t->a + cols.first, *b = t->b + row * rank;
    float scale = (float)t->tensor->adapter.scale;
    for (; col + WIDTH <= cols.count; col += WIDTH) {
        lanes sums[VECTORS] = {{0}};
        for (int64_t k = 0; k < rank; k++) {
#pragma GCC unroll 8
            for (int64_t v = 0; v < VECTORS; v++)
                sums[v] += b[k] * *(const lanes *)(a + k * pitch + col + v * LANES);
        }
#pragma GCC unroll 8
        for (int64_t v = 0; v < VECTORS; v++)
            *(lanes *)(values + col + v * LANES) += scale * sums[v];
    }
    for (; col < cols.count; col++) {
        float sum = 0;
        for (int64_t k = 0; k < rank; k++)
            sum += b[k] * a[k * pitch + col];
        values[col] += scale * sum;
    }
}

/* Adds the adapters to a range of the weight's flat elements. */
static pt_status add_adapters(pt_merged *m, pt_range range, float *values, pt_error *err)
{
    int64_t n_inputs = m->weight->cols;
    int64_t n_outputs = m->weight->rows / pt_max(m->weight->n_experts, 1);
    for (int64_t at = range.first, end = at + range.count; at < end;) {
        int64_t row = at / n_inputs % n_outputs;
        pt_range cols = {at % n_inputs, pt_min(n_inputs - at % n_inputs, end - at)};
        PT_TRY(select_expert(m, at / n_inputs / n_outputs, err));
        for (const term *t = m->terms; t < m->terms + m->n_terms; t++)
            if (row >= t->rows.first && row < t->rows.first + t->rows.count)
                add_product(t, row - t->rows.first, cols, values + (at - range.first));
        at += cols.count;
    }
    return PT_OK;
}

bool pt_merged_has(pt_merged *m, const pt_tensor *tensor)
{
    if (!m->name || strcmp(m->name, tensor->name) != 0)
        select_tensor(m, tensor->name);
    return m->weight && m->weight->rows == tensor->rows && m->weight->cols == tensor->cols;
}

pt_status pt_merged_read(pt_merged *m, const pt_tensor *tensor, pt_box box, float *values,
                         pt_error *err)
{
    if (!pt_merged_has(m, tensor))
        return pt_fail(err, PT_ERR_INPUT, "the model of \"%s\" has no tensor \"%s\" of this shape",
                       m->saved->folder, tensor->name);
    PT_TRY(pt_base_read(&m->base, m->weight, box, values, err));
    for (int64_t i = 0; i < box.rows && m->n_terms; i++)
        PT_TRY(add_adapters(m, (pt_range){box.first + i * box.pitch, box.cols},
                            values + i * box.cols, err));
    return PT_OK;
}
