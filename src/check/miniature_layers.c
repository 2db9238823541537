#include "check/miniature_layers.h"

#include <string.h>

#include "base/count.h"
#include "base/random.h"
#include "config/schema/schema.h"
#include "config/sublayers.h"

/* A longer pipeline is deep enough with one layer a chunk. */
enum { FEW_CHUNKS = 4 };

/* Where a layer's rows of the tensor table start, and after the last layer where they end. */
static const int *first_rows(pt_arena *arena, const pt_model *model, int64_t n_layers)
{
    int *firsts = PT_NEW(arena, int, n_layers + 1), end = 0;
    for (const pt_block *block = model->blocks; block->layer < n_layers; block++) {
        for (const pt_param_rows *p = block->params; p < block->params + PT_BLOCK_MAX_PARAMS; p++)
            end = (int)pt_max(
                end, pt_max(1 + pt_max(p->weight, p->bias), p->first_factor + p->n_factors));
        firsts[block->layer + 1] = end;
    }
    return firsts;
}

/* Returns a hash that is equal for layers that differ only in their number. */
static uint64_t kind_of(const pt_layer *layer, const pt_tensor *first, const pt_tensor *end)
{
    uint64_t kind = 0;
    for (int i = 0; i < layer->n_sublayers; i++)
        kind = pt_random_at(kind, pt_sublayer_identity(layer->sublayers[i]));
    for (const pt_tensor *t = first; t < end; t++) {
        const char *within_layer = strchr(t->name + strlen("decoder.layers."), '.');
        uint64_t multipliers[2];
        memcpy(multipliers, (double[]){t->lr_mult, t->decay_mult}, sizeof multipliers);
        kind = pt_random_at(pt_random_named(kind, within_layer), t->is_quantised);
        kind = pt_random_at(pt_random_at(kind, multipliers[0]), multipliers[1]);
    }
    return kind;
}

/* Keeps the first layer of each kind, and then early ones until there are `least`. Returns how
 * many. */
static int64_t choose_in_chunk(bool *kept, const uint64_t *kinds, int64_t count, int64_t least)
{
    int64_t n_kept = 0;
    for (int64_t layer = 0; layer < count; layer++) {
        int64_t first = 0;
        while (kinds[first] != kinds[layer])
            first++;
        kept[layer] = first == layer;
        n_kept += kept[layer];
    }
    for (int64_t layer = 0; layer < count && n_kept < least; layer++) {
        n_kept += !kept[layer];
        kept[layer] = true;
    }
    return n_kept;
}

/* An empty chunk stays empty, and a short pipeline as uneven as it was. */
static const bool *choose(pt_arena *arena, pt_model_config *model, const uint64_t *kinds)
{
    const int64_t *held = model->chunk_layers;
    int64_t n_chunks =
        model->pipeline_model_parallel_size * model->virtual_pipeline_model_parallel_size;
    int64_t fewest = model->num_layers, most = 0;
    for (int64_t c = 0; c < n_chunks; c++) {
        fewest = held[c] ? pt_min(fewest, held[c]) : fewest;
        most = pt_max(most, held[c]);
    }
    bool is_short = n_chunks <= FEW_CHUNKS;
    int64_t least =
        is_short || model->recompute_num_layers > 1 || model->recompute_method == PT_BLOCK_RECOMPUTE
            ? 2
            : 1;
    bool *kept = PT_NEW(arena, bool, model->num_layers);
    int64_t *n_kept = PT_NEW(arena, int64_t, n_chunks);
    for (int64_t c = 0, first = 0; c < n_chunks; first += held[c++])
        n_kept[c] = choose_in_chunk(kept + first, kinds + first, held[c],
                                    least + (is_short && held[c] > fewest));
    model->chunk_layers = n_kept;
    if (model->recompute_num_layers < most)
        model->recompute_num_layers = pt_min(model->recompute_num_layers,
                                             model->recompute_method == PT_BLOCK_RECOMPUTE ? 1 : 2);
    return kept;
}

/* A pattern may name a layer's number. So a tensor that the patterns now treat otherwise gets a
 * group of its own, and a pattern that is left without tensors goes. `origins` are the tensors that
 * those of `small` stand for. */
static void renumber_groups(pt_arena *arena, pt_config *small, const pt_tensor *origins)
{
    pt_config plain = *small;
    plain.optimizer.n_param_groups = 0;
    pt_model now = pt_model_build(arena, small), ungrouped = pt_model_build(arena, &plain);
    pt_optimizer_config *optimizer = &small->optimizer;
    pt_param_group *groups = PT_NEW(arena, pt_param_group, PT_MAX_PARAM_GROUPS);
    int count = 0;
    for (int t = 0; t < now.n_tensors && count + optimizer->n_param_groups < PT_MAX_PARAM_GROUPS;
         t++) {
        const pt_tensor *is = &now.tensors[t], *was = &origins[t];
        if (is->lr_mult != was->lr_mult || is->decay_mult != was->decay_mult)
            groups[count++] =
                (pt_param_group){.match = is->name,
                                 .lr_mult = was->lr_mult,
                                 .wd_mult = ungrouped.tensors[t].decay_mult ? was->decay_mult : 1};
    }
    memcpy(groups + count, optimizer->param_groups, optimizer->n_param_groups * sizeof *groups);
    optimizer->param_groups = groups;
    optimizer->n_param_groups += count;
    for (int i = optimizer->n_param_groups - 1; i >= count; i--)
        if (!pt_model_uses_group(small, i))
            memmove(groups + i, groups + i + 1, (--optimizer->n_param_groups - i) * sizeof *groups);
}

/* A target may name a layer's number too, so each adapter that is kept becomes a target of its own,
 * under its layer's new number. */
static void renumber_targets(pt_arena *arena, pt_peft_config *peft, const pt_tensor *origins,
                             const int *layers, int count)
{
    const char *targets = NULL;
    for (int t = 0; t < count; t++) {
        if (origins[t].adapter.factor != PT_FACTOR_A)
            continue;
        const char *path = origins[t].adapter.target;
        if (layers[t] >= 0)
            path = pt_arena_printf(arena, "decoder.layers.%d%s", layers[t],
                                   strchr(path + strlen("decoder.layers."), '.'));
        targets = targets ? pt_arena_printf(arena, "%s %s", targets, path) : path;
    }
    peft->target_modules = targets;
    peft->exclude_modules = NULL;
}

void pt_miniature_choose_layers(pt_arena *arena, pt_config *small, const pt_model *whole)
{
    pt_model_config *model = &small->model;
    int64_t n_layers = model->num_layers;
    const int *firsts = first_rows(arena, whole, n_layers);
    uint64_t *kinds = PT_NEW(arena, uint64_t, n_layers);
    for (int64_t layer = 0; layer < n_layers; layer++)
        kinds[layer] = kind_of(&model->layers[layer], whole->tensors + firsts[layer],
                               whole->tensors + firsts[layer + 1]);
    /* Multi-token prediction is like the last layer, which must therefore stay. */
    kinds[n_layers - 1] ^= model->mtp_num_layers > 0;
    const bool *kept = choose(arena, model, kinds);

    pt_layer *layers = PT_NEW(arena, pt_layer, n_layers);
    pt_quantised_config quantised = small->quantised;
    model->num_layers = small->quantised.n_bf16_at_start = small->quantised.n_bf16_at_end = 0;
    for (int64_t layer = 0; layer < n_layers; layer++) {
        if (!kept[layer])
            continue;
        layers[model->num_layers++] = model->layers[layer];
        small->quantised.n_bf16_at_start += layer < quantised.n_bf16_at_start;
        small->quantised.n_bf16_at_end += layer >= n_layers - quantised.n_bf16_at_end;
    }
    model->layers = layers;

    pt_tensor *origins = PT_NEW(arena, pt_tensor, whole->n_tensors);
    int *new_layers = PT_NEW(arena, int, whole->n_tensors), count = 0; /* -1 outside the layers. */
    for (int t = 0, layer = -1, new_layer = -1; t < whole->n_tensors; t++) {
        bool starts = layer < n_layers && t == firsts[layer + 1];
        layer += starts;
        bool is_outside = layer < 0 || layer == n_layers;
        if (!is_outside && !kept[layer])
            continue;
        new_layer += starts;
        new_layers[count] = is_outside ? -1 : new_layer;
        origins[count++] = whole->tensors[t];
    }
    renumber_targets(arena, &small->peft, origins, new_layers, count);
    if (small->optimizer.n_param_groups)
        renumber_groups(arena, small, origins);
}
