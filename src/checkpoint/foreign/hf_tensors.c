#include "checkpoint/foreign/hf_tensors.h"

#include <assert.h>
#include <math.h>

#include "base/count.h"
#include "checkpoint/foreign/hf_names.h"
#include "config/sublayers.h"

/* A wider tile would be written transposed in shorter pieces, and a narrower one would have the
 * same blocks read and checked more often. */
enum { TILE_ELEMENTS = 1 << 19, TRANSPOSED_TILE_COLS = 4096 };

typedef struct {
    pt_arena *arena;
    const pt_hf_form *form;
    const pt_reader *reader;
    pt_dtype dtype;
    pt_hf_tensors list;
} listing;

static void add(listing *l, const pt_hf_part *part, pt_dtype dtype, pt_hf_source source)
{
    int64_t *shape =
        memcpy(PT_NEW(l->arena, int64_t, PT_LENGTH(part->shape)), part->shape, sizeof part->shape);
    int64_t n_sources = l->list.count;
    *PT_PUSH(l->arena, l->list.sources, n_sources) = source;
    *PT_PUSH(l->arena, l->list.stored, l->list.count) =
        (pt_stored_tensor){.name = pt_hf_names_stored(l->arena, l->form->family, part->name),
                           .dtype = dtype,
                           .n_dims = part->n_dims,
                           .shape = shape,
                           .bytes = part->count * pt_dtype_bytes(dtype)};
}

/* Folds into the weights what the exported config.json cannot say. `name` is our tensor's. */
static void fold(const listing *l, pt_hf_source *source, const char *name, int segment)
{
    const pt_model_config *run = &l->reader->config->model, *exported = &l->form->config->model;
    if (run->layernorm_zero_centered_gamma && strstr(name, "layernorm.weight"))
        source->addend = 1;

    bool is_rotated = (strstr(name, ".linear_qkv.") && segment < 2) ||
                      strstr(name, ".q_layernorm.") || strstr(name, ".k_layernorm.");
    if (is_rotated && run->rotary_interleaved && !exported->rotary_interleaved &&
        exported->position_embedding_type == PT_ROPE)
        source->head_rows = run->kv_channels;

    /* The norm of c·x with c²·ε is that of x with ε. */
    if (strstr(name, "_down_proj.") && run->latent.norm_epsilon != exported->latent.norm_epsilon) {
        source->n_scaled_rows = strstr(name, "_kv_") ? run->latent.kv_lora_rank : source->rows;
        source->factor = sqrt(exported->latent.norm_epsilon / run->latent.norm_epsilon);
    }

    /* Scores are linear in the queries, which latent attention does not normalise. */
    bool makes_queries = strstr(name, ".linear_q_proj.") || strstr(name, ".linear_q_up_proj.");
    double ratio = run->softmax_scale / exported->softmax_scale;
    if (makes_queries && fabs(ratio - 1) > 1e-6) {
        source->n_scaled_rows = source->rows;
        source->factor = ratio;
    }
}

static void add_parts(listing *l, const pt_tensor *tensor, const pt_saved_array *array)
{
    int64_t first = 0;
    for (int64_t expert = 0; expert < pt_max(tensor->n_experts, 1); expert++) {
        pt_hf_part parts[PT_MAX_SEGMENTS];
        int n_parts = pt_hf_names_parts(parts, l->arena, l->form->family, tensor, expert);
        for (int i = 0; i < n_parts; first += parts[i++].count) {
            int64_t cols = parts[i].n_dims == 1 ? 1 : tensor->cols;
            pt_hf_source source = {.array = array,
                                   .first = first,
                                   .rows = parts[i].count / cols,
                                   .cols = cols,
                                   .transposed = parts[i].transposed};
            fold(l, &source, tensor->name, i);
            add(l, &parts[i], tensor->role == PT_BALANCING ? PT_F32 : l->dtype, source);
        }
    }
    assert(first == pt_tensor_count(tensor));
}

static pt_status add_tensor(listing *l, const pt_tensor *tensor, int trained_row, pt_error *err)
{
    const pt_saved_array *array = NULL;
    if (trained_row != PT_NO_TENSOR) {
        const char *name = l->form->trained.tensors[trained_row].name;
        array = pt_manifest_find(&l->reader->manifest, name);
        if (!array || array->rows != tensor->rows || array->cols != tensor->cols)
            return pt_fail(err, PT_ERR_INPUT,
                           "\"%s/" PT_MANIFEST "\" has no tensor \"%s\" of the model's shape",
                           l->reader->folder, name);
    }
    add_parts(l, tensor, array);
    return PT_OK;
}

/* Returns, for each exported tensor, the trained one in the same place of the same block. */
static const int *trained_rows(pt_arena *arena, const pt_hf_form *form)
{
    int *rows = PT_NEW(arena, int, form->exported.n_tensors);
    for (int block = 0; block < form->exported.n_blocks; block++) {
        for (int i = 0; i < PT_BLOCK_MAX_PARAMS; i++) {
            pt_param_rows exported = form->exported.blocks[block].params[i];
            pt_param_rows trained = form->trained.blocks[block].params[i];
            assert(exported.weight != PT_NO_TENSOR || trained.weight == PT_NO_TENSOR);
            assert(exported.bias != PT_NO_TENSOR || trained.bias == PT_NO_TENSOR);
            if (exported.weight != PT_NO_TENSOR)
                rows[exported.weight] = trained.weight;
            if (exported.bias != PT_NO_TENSOR)
                rows[exported.bias] = trained.bias;
        }
    }
    return rows;
}

/* Without shared experts, some classes still ask for their matrices, of no width. */
static void add_empty_shared_experts(listing *l)
{
    static const char *const names[] = {"gate_proj", "up_proj", "down_proj"};
    const pt_model_config *model = &l->form->config->model;
    if (!l->form->family->stores_empty_shared_experts || model->moe.shared_hidden_size)
        return;
    for (int layer = 0; layer < model->num_layers; layer++) {
        for (int i = 0; i < PT_LENGTH(names) && pt_layer_has(&model->layers[layer], PT_EXPERT_MLP);
             i++) {
            pt_hf_part part = {.name = pt_arena_printf(l->arena,
                                                       "layers.%d.mlp.shared_experts.%s.weight",
                                                       layer, names[i]),
                               .n_dims = 2};
            part.shape[i < 2] = model->hidden_size;
            add(l, &part, l->dtype, (pt_hf_source){0});
        }
    }
}

pt_status pt_hf_tensors_list(pt_hf_tensors *out, pt_arena *arena, const pt_hf_form *form,
                             const pt_reader *reader, pt_dtype dtype, pt_error *err)
{
    listing l = {.arena = arena, .form = form, .reader = reader, .dtype = dtype};
    const int *rows = trained_rows(arena, form);
    for (int balances = 1; balances >= 0; balances--)
        for (int i = 0; i < form->exported.n_tensors; i++)
            if ((form->exported.tensors[i].role == PT_BALANCING) == balances)
                PT_TRY(add_tensor(&l, &form->exported.tensors[i], rows[i], err));
    add_empty_shared_experts(&l);
    *out = l.list;
    return PT_OK;
}

/* A tile holds a part of a source on its way from the checkpoint to the file. */
typedef struct {
    int64_t first_row, first_col, rows, cols;
    float *values;
    void *stored;
} tile;

/* Sizes the tile to as many evenly spaced rows of the array as fit, and returns their box. */
static pt_box next_box(tile *t, const pt_hf_source *source)
{
    int64_t widest =
        pt_min(source->cols, source->transposed ? TRANSPOSED_TILE_COLS : TILE_ELEMENTS);
    int64_t row = t->first_row, step = 1;
    t->cols = pt_min(source->cols - t->first_col, widest);
    t->rows = pt_min(source->rows - row, TILE_ELEMENTS / widest);
    if (source->head_rows) {
        int64_t half = source->head_rows / 2, within = row % source->head_rows;
        t->rows = pt_min(t->rows, half - within % half);
        step = 2;
        row += step * (within % half) + within / half - within;
    }
    return (pt_box){.first = source->first + row * source->cols + t->first_col,
                    .rows = t->rows,
                    .cols = t->cols,
                    .pitch = step * source->cols};
}

static pt_status read_tile(tile *t, const pt_hf_source *source, pt_reader *reader, pt_error *err)
{
    pt_box box = next_box(t, source);
    if (!source->array) {
        memset(t->values, 0, (size_t)(t->rows * t->cols) * sizeof *t->values);
        return PT_OK;
    }
    PT_TRY(pt_reader_read_floats(reader, source->array, box, t->values, err));
    for (int64_t i = 0; source->addend != 0 && i < t->rows * t->cols; i++)
        t->values[i] += source->addend;
    for (int64_t i = 0; i < pt_min(source->n_scaled_rows - t->first_row, t->rows) * t->cols; i++)
        t->values[i] = (float)(t->values[i] * source->factor);
    return PT_OK;
}

/* Each column of a transposed tile is a piece of one stored row. */
static pt_status write_tile(const tile *t, const pt_hf_source *source,
                            const pt_stored_tensor *tensor, pt_output *output, pt_error *err)
{
    int64_t width = pt_dtype_bytes(tensor->dtype), n_pieces = source->transposed ? t->cols : 1;
    int64_t count = t->rows * t->cols / n_pieces;
    for (int64_t piece = 0; piece < n_pieces; piece++) {
        for (int64_t i = 0; i < count; i++)
            pt_float_store(tensor->dtype, t->stored, i, t->values[i * n_pieces + piece]);
        if (source->transposed) {
            int64_t first = (t->first_col + piece) * source->rows + t->first_row;
            PT_TRY(pt_output_seek(output, tensor->offset_bytes + first * width, err));
        }
        PT_TRY(pt_output_write(output, t->stored, count * width, err));
    }
    return PT_OK;
}

static pt_status write_tensor(tile t, const pt_hf_source *source, const pt_stored_tensor *tensor,
                              pt_reader *reader, pt_output *output, pt_error *err)
{
    for (t.first_row = 0; t.first_row < source->rows; t.first_row += t.rows) {
        for (t.first_col = 0; t.first_col < source->cols; t.first_col += t.cols) {
            PT_TRY(read_tile(&t, source, reader, err));
            PT_TRY(write_tile(&t, source, tensor, output, err));
        }
    }
    return PT_OK;
}

pt_status pt_hf_tensors_write(pt_hf_tensors tensors, pt_reader *reader, pt_output *output,
                              pt_error *err)
{
    pt_arena arena = {0};
    tile t = {.values = PT_NEW(&arena, float, TILE_ELEMENTS),
              .stored = PT_NEW(&arena, float, TILE_ELEMENTS)};
    pt_status status = PT_OK;
    for (int64_t i = 0; i < tensors.count && status == PT_OK; i++)
        status = write_tensor(t, &tensors.sources[i], &tensors.stored[i], reader, output, err);
    pt_arena_free(&arena);
    return status;
}
