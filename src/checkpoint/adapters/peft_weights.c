#include "checkpoint/adapters/peft_weights.h"

#include "checkpoint/adapters/factors.h"
#include "checkpoint/adapters/peft_match.h"
#include "config/import/peft_folder.h"

struct pt_peft_weights {
    pt_arena arena;
    const pt_config *config;
    const pt_model *model;
    pt_peft_match match;
    pt_range *modules_of; /* For each row of the tensor table, the modules of that weight. */

    /* The interleaved B that was read last, whole. */
    pt_arena cache;
    const pt_stored_tensor *cached;
    float *cached_values;
};

pt_status pt_peft_weights_open(pt_peft_weights **out, const pt_config *config,
                               const pt_model *model, pt_error *err)
{
    pt_arena arena = {0};
    pt_peft_weights *w = *out = PT_NEW(&arena, pt_peft_weights, 1);
    *w = (pt_peft_weights){.arena = arena, .config = config, .model = model};
    PT_TRY(pt_peft_match_open(&w->match, &w->arena, config, model, err));
    w->modules_of = PT_NEW(&w->arena, pt_range, model->n_tensors);
    for (int64_t i = w->match.modules.count - 1; i >= 0; i--) {
        pt_range *own = &w->modules_of[w->match.modules.items[i].weight - model->tensors];
        *own = (pt_range){i, own->count + 1};
    }
    return PT_OK;
}

void pt_peft_weights_close(pt_peft_weights *weights)
{
    if (!weights)
        return;
    pt_arena_free(&weights->cache);
    pt_arena arena = weights->arena;
    pt_arena_free(&arena);
}

bool pt_peft_weights_has(const pt_peft_weights *weights, const pt_tensor *factor)
{
    return weights->modules_of[factor->adapter.base].count > 0;
}

/* Where one row of a base's matrix lies in the folder, and which adapter there is the factor's. */
typedef struct {
    const pt_peft_module *module;
    const pt_stored_tensor *stored;
    int64_t matrix;
    int adapter;
} place;

static place find_place(const pt_peft_weights *w, const pt_tensor *factor, int64_t expert,
                        int64_t row)
{
    pt_range own = w->modules_of[factor->adapter.base];
    const pt_peft_module *module = &w->match.modules.items[own.first];
    int64_t n_matrices = module->source.part.n_matrices;
    int64_t n_lists = pt_max(module->weight->n_experts, 1) / n_matrices;
    module += expert / n_matrices * (own.count / n_lists);
    while (row >= module->rows.first + module->rows.count)
        module++;
    int is_b = factor->adapter.factor == PT_FACTOR_B;
    place found = {.module = module,
                   .stored = w->match.stored[2 * (module - w->match.modules.items) + is_b],
                   .matrix = expert % n_matrices};
    while (module->adapters[found.adapter] != factor - is_b)
        found.adapter++;
    return found;
}

static pt_status cache_whole(pt_peft_weights *w, const pt_stored_tensor *stored, pt_error *err)
{
    if (w->cached == stored)
        return PT_OK;
    int64_t count = stored->shape[0] * stored->shape[1];
    pt_arena_free(&w->cache);
    w->cached = NULL;
    w->cached_values = PT_NEW(&w->cache, float, count);
    PT_TRY(pt_safetensors_read(stored, 0, count, w->cached_values, err));
    w->cached = stored;
    return PT_OK;
}

/* `range` counts from the module's first row, in our order, with the adapter's own rank. */
static pt_status read_b(pt_peft_weights *w, place at, pt_range range, float *values, pt_error *err)
{
    const pt_hf_source *source = &at.module->source;
    int64_t rank = at.module->adapters[0][1].cols, n_matrices = source->part.n_matrices;
    if (at.stored->shape[1] == rank && source->part.n_groups == 1 && !source->n_paired_rows &&
        !source->n_scaled_rows)
        return pt_safetensors_read(at.stored, range.first, range.count, values, err);
    PT_TRY(cache_whole(w, at.stored, err));
    for (int64_t i = 0; i < range.count; i++) {
        int64_t row = (range.first + i) / rank, col = at.adapter * rank + (range.first + i) % rank;
        float value = w->cached_values[pt_hf_source_row(source, row) * at.stored->shape[1] +
                                       col * n_matrices + at.matrix];
        values[i] = row < source->n_scaled_rows ? (float)(value / source->factor) : value;
    }
    return PT_OK;
}

/* Reads as much of the range's start as lies in one module, and sets `*count` to that. */
static pt_status read_start(pt_peft_weights *w, const pt_tensor *factor, pt_range range,
                            float *values, int64_t *count, pt_error *err)
{
    int64_t size = pt_factor_matrix(factor, 0).count;
    int64_t expert = range.first / size, within = range.first % size;
    pt_range rows = pt_factor_base_rows(factor, &w->model->tensors[factor->adapter.base]);
    *count = pt_min(range.count, size - within);
    if (factor->adapter.factor == PT_FACTOR_A) {
        place at = find_place(w, factor, expert, rows.first);
        int64_t first = (at.matrix * at.module->n_adapters + at.adapter) * size + within;
        return pt_safetensors_read(at.stored, first, *count, values, err);
    }
    place at = find_place(w, factor, expert, rows.first + within / factor->cols);
    int64_t first = within + (rows.first - at.module->rows.first) * factor->cols;
    *count = pt_min(*count, at.module->rows.count * factor->cols - first);
    return read_b(w, at, (pt_range){first, *count}, values, err);
}

pt_status pt_peft_weights_read(pt_peft_weights *weights, const pt_tensor *factor, pt_box box,
                               float *values, pt_error *err)
{
    if (box.cols == box.pitch)
        box = pt_box_of((pt_range){box.first, box.rows * box.cols});
    for (int64_t row = 0; row < box.rows; row++)
        for (int64_t done = 0, count; done < box.cols; done += count)
            PT_TRY(read_start(weights, factor,
                              (pt_range){box.first + row * box.pitch + done, box.cols - done},
                              values + row * box.cols + done, &count, err));
    return PT_OK;
}

static pt_status read_values(void *context, const pt_tensor *tensor, pt_box box, float *values,
                             pt_error *err)
{
    return pt_peft_weights_read(context, tensor, box, values, err);
}

/* Whether the module's factors are exactly one adapter's, and nothing else's. */
static bool is_one_to_one(const pt_peft_module *module)
{
    const pt_tensor *a = module->adapters[0];
    int64_t n_experts = module->weight->n_experts;
    return pt_factor_base_rows(a, module->weight).count == module->rows.count &&
           a[0].n_experts == n_experts && a[1].n_experts == n_experts;
}

/* Sets `*is_same` to whether the stored tensor has exactly these values. */
static pt_status compare(bool *is_same, const pt_stored_tensor *stored, pt_range range,
                         const float *values, pt_error *err)
{
    float read[16384];
    *is_same = true;
    for (int64_t done = 0; done < range.count; done += PT_LENGTH(read)) {
        int64_t count = pt_min(range.count - done, PT_LENGTH(read));
        PT_TRY(pt_safetensors_read(stored, range.first + done, count, read, err));
        for (int64_t i = 0; i < count; i++)
            *is_same &= read[i] == values[done + i];
    }
    return PT_OK;
}

static pt_status check_factor(pt_peft_weights *w, int64_t module, pt_factor factor, pt_error *err)
{
    const pt_stored_tensor *stored = w->match.stored[2 * module + (factor == PT_FACTOR_B)];
    pt_range all = {0, stored->shape[0] * stored->shape[1]};
    pt_arena arena = {0};
    float *values = PT_NEW(&arena, float, all.count);
    bool is_same = false;
    pt_status status =
        pt_peft_module_assemble(&w->match.modules.items[module], factor,
                                (pt_hf_values){.read = read_values, .context = w}, values, err);
    if (status == PT_OK)
        status = compare(&is_same, stored, all, values, err);
    pt_arena_free(&arena);
    if (status != PT_OK || is_same)
        return status;
    return pt_fail(err, PT_ERR_INPUT,
                   "tensor \"%s\" in \"%s\" has values of its own, where this run's adapters are "
                   "fused, split or shared among experts. Remove peft.target_modules, "
                   "peft.share_expert_adapters and any " PT_PEFT_FORM
                   " in that folder, so that the "
                   "adapters take PEFT's form",
                   stored->name, w->config->peft.adapter_path);
}

static pt_status check_head(pt_peft_weights *w, pt_base *base, int share, int n_shares,
                            pt_error *err)
{
    const pt_tensor *head = w->match.modules.items[w->match.modules.count - 1].weight;
    pt_range rows = pt_range_share(head->rows, n_shares, share);
    float *values = PT_NEW(&w->arena, float, head->cols);
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        pt_range range = {row * head->cols, head->cols};
        bool is_same;
        PT_TRY(pt_base_read(base, head, pt_box_of(range), values, err));
        PT_TRY(compare(&is_same, w->match.head, range, values, err));
        if (!is_same)
            return pt_fail(err, PT_ERR_INPUT,
                           "tensor \"%s\" in \"%s\" is not the output layer of \"%s\". PEFT would "
                           "replace that layer, and ptrain does not",
                           w->match.head->name, w->config->peft.adapter_path, base->path);
    }
    return PT_OK;
}

pt_status pt_peft_weights_check(pt_peft_weights *weights, pt_base *base, int share, int n_shares,
                                pt_error *err)
{
    pt_range own = pt_range_share(weights->match.modules.count, n_shares, share);
    for (int64_t i = own.first; i < own.first + own.count; i++) {
        if (is_one_to_one(&weights->match.modules.items[i]))
            continue;
        PT_TRY(check_factor(weights, i, PT_FACTOR_A, err));
        PT_TRY(check_factor(weights, i, PT_FACTOR_B, err));
    }
    return weights->match.head && base ? check_head(weights, base, share, n_shares, err) : PT_OK;
}
