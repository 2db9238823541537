#include "model/model.h"

static void add_block(pt_model *model, pt_declaration *d, const pt_block_type *type,
                      const char *prefix, const char *name)
{
    pt_block *block = PT_PUSH(d->arena, model->blocks, model->n_blocks);
    block->type = type;
    block->layer = d->layer;
    block->name = pt_arena_printf(d->arena, "%s%s", prefix, name);
    for (int i = 0; i < PT_BLOCK_MAX_PARAMS; i++)
        block->params[i] = (pt_param_rows){PT_NO_TENSOR, PT_NO_TENSOR};
    d->params = block->params;
    d->prefix = prefix;
    type->declare(d);
}

pt_model pt_model_build(pt_arena *arena, const pt_config *config)
{
    pt_model model = {0};
    pt_declaration d = {.arena = arena, .config = config, .layer = -1};

    add_block(&model, &d, &pt_embedding_block, "", "embedding");
    for (d.layer = 0; d.layer < config->model.num_layers; d.layer++) {
        const char *prefix = pt_arena_printf(arena, "decoder.layers.%d.", d.layer);
        pt_layer layer = config->model.layers[d.layer];
        if (layer.attention != PT_NO_ATTENTION)
            add_block(&model, &d,
                      layer.attention == PT_LATENT_ATTENTION ? &pt_latent_attention_block
                                                             : &pt_attention_block,
                      prefix, "self_attention");
        if (layer.mlp != PT_NO_MLP)
            add_block(&model, &d, layer.mlp == PT_EXPERT_MLP ? &pt_moe_block : &pt_mlp_block,
                      prefix, "mlp");
    }
    add_block(&model, &d, &pt_head_block, "", "output_layer");
    model.tensors = d.tensors;
    model.n_tensors = d.n_tensors;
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

int64_t pt_model_parameters(const pt_model *model)
{
    int64_t count = 0;
    for (int i = 0; i < model->n_tensors; i++)
        count += model->tensors[i].balances ? 0 : pt_tensor_count(&model->tensors[i]);
    return count;
}
