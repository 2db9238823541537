#include "model/model.h"

#include <string.h>

#include "config/sublayers.h"

static const pt_block_type *const sublayer_types[PT_SUBLAYER_KINDS] = {
    [PT_PLAIN_ATTENTION] = &pt_attention_block,
    [PT_LATENT_ATTENTION] = &pt_latent_attention_block,
    [PT_DENSE_MLP] = &pt_mlp_block,
    [PT_EXPERT_MLP] = &pt_moe_block,
    [PT_MAMBA] = &pt_mamba_block,
    [PT_DELTA_NET] = &pt_delta_net_block,
};

static void declare_norms(pt_declaration *d)
{
    int64_t width = d->config->model.hidden_size;
    const pt_kind_row *kind = &pt_sublayer_kinds[d->sublayer.kind];
    if (d->sublayer.norms & PT_INPUT_NORM)
        d->params[PT_INPUT_NORM_PARAM] = pt_declare_norm(
            d, kind->is_mixer ? "input_layernorm" : "pre_mlp_layernorm", width, false);
    if (d->sublayer.norms & PT_OUTPUT_NORM)
        d->params[PT_OUTPUT_NORM_PARAM] = pt_declare_norm(
            d, pt_arena_printf(d->arena, "%s.post_layernorm", kind->module), width, false);
}

static void add_block(pt_model *model, pt_declaration *d, const pt_block_type *type,
                      const char *prefix, const char *name)
{
    pt_block *block = PT_PUSH(d->arena, model->blocks, model->n_blocks);
    block->type = type;
    block->layer = d->layer;
    block->depth = d->depth;
    block->sublayer = d->sublayer;
    block->name = pt_arena_printf(d->arena, "%s%s", prefix, name);
    for (int i = 0; i < PT_BLOCK_MAX_PARAMS; i++)
        block->params[i] = (pt_param_rows){.weight = PT_NO_TENSOR, .bias = PT_NO_TENSOR};
    d->params = block->params;
    d->prefix = prefix;
    declare_norms(d);
    type->declare(d);
}

static void add_layer(pt_model *model, pt_declaration *d, const pt_layer *layer, const char *prefix)
{
    for (int i = 0; i < layer->n_sublayers; i++) {
        d->sublayer = layer->sublayers[i];
        add_block(model, d, sublayer_types[d->sublayer.kind], prefix,
                  pt_sublayer_kinds[d->sublayer.kind].module);
    }
    d->sublayer = (pt_sublayer){0};
}

static const pt_block_type *head_of(const pt_model *model, const pt_declaration *d)
{
    return d->depth < d->config->model.mtp_num_layers ? &pt_inner_head_block
                                                      : model->objective->head;
}

/* Adds a depth of multi-token prediction, which is declared as the decoder's last layer is. */
static void add_depth(pt_model *model, pt_declaration *d)
{
    const char *prefix = pt_arena_printf(d->arena, "mtp.layers.%d.", d->depth - 1);
    int first = model->n_blocks, n_tensors = d->n_tensors;
    d->layer = (int)d->config->model.num_layers - 1;
    add_block(model, d, &pt_joining_block, prefix, "eh_proj");
    pt_layer layer = pt_prediction_layer(&d->config->model);
    add_layer(model, d, &layer, pt_arena_printf(d->arena, "%smtp_model_layer.", prefix));
    add_block(model, d, head_of(model, d), prefix, "output_layer");

    int count = model->n_blocks - first;
    bool repeats = d->config->model.mtp_use_repeated_layer && d->depth > 1;
    for (pt_block *block = &model->blocks[first]; block < model->blocks + model->n_blocks;
         block++) {
        block->layer = d->layer + 1;
        if (repeats)
            memcpy(block->params, block[-count].params, sizeof block->params);
    }
    if (repeats)
        d->n_tensors = n_tensors;
}

/* The first head has a backward pass whatever is trained, since that finds the loss. */
static int first_trained_block(const pt_model *model)
{
    for (int block = 0; block < model->n_blocks; block++) {
        if (model->blocks[block].type == &pt_inner_head_block)
            return block;
        const pt_param_rows *params = model->blocks[block].params;
        for (const pt_param_rows *p = params; p < params + PT_BLOCK_MAX_PARAMS; p++)
            if (p->n_factors ||
                (p->weight != PT_NO_TENSOR && model->tensors[p->weight].role == PT_TRAINED))
                return block;
    }
    return 0;
}

pt_model pt_model_build(pt_arena *arena, const pt_config *config)
{
    pt_model model = {.objective = pt_objective_of(config)};
    pt_declaration d = {.arena = arena, .config = config, .layer = -1};

    add_block(&model, &d, &pt_embedding_block, "", "embedding");
    for (d.layer = 0; d.layer < config->model.num_layers; d.layer++)
        add_layer(&model, &d, &config->model.layers[d.layer],
                  pt_arena_printf(arena, "decoder.layers.%d.", d.layer));
    add_block(&model, &d, head_of(&model, &d), "", "output_layer");
    for (d.depth = 1; d.depth <= config->model.mtp_num_layers; d.depth++)
        add_depth(&model, &d);
    model.tensors = d.tensors;
    model.n_tensors = d.n_tensors;
    model.first_trained = first_trained_block(&model);
    return model;
}

bool pt_model_uses_group(const pt_config *config, int index)
{
    pt_arena arena = {0};
    pt_model model = pt_model_build(&arena, config);
    bool used = false;
    for (const pt_tensor *t = model.tensors; t < model.tensors + model.n_tensors && !used; t++)
        used = pt_param_group_of(&config->optimizer, t) == &config->optimizer.param_groups[index];
    pt_arena_free(&arena);
    return used;
}

bool pt_model_has_adapters(const pt_config *config)
{
    pt_arena arena = {0};
    pt_model model = pt_model_build(&arena, config);
    bool found = false;
    for (int i = 0; i < model.n_tensors; i++)
        found |= pt_tensor_is_adapter(&model.tensors[i]);
    pt_arena_free(&arena);
    return found;
}

int64_t pt_model_trained_parameters(const pt_model *model)
{
    int64_t count = 0;
    for (int i = 0; i < model->n_tensors; i++)
        count += model->tensors[i].role == PT_TRAINED ? pt_tensor_count(&model->tensors[i]) : 0;
    return count;
}

int64_t pt_model_parameters(const pt_model *model)
{
    int64_t count = 0;
    for (int i = 0; i < model->n_tensors; i++)
        count += model->tensors[i].is_fp32 ? 0 : pt_tensor_count(&model->tensors[i]);
    return count;
}
