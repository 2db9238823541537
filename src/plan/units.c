/* Groups tensors into units: a block's under FSDP, and otherwise a bucket of several blocks'. */
#include <assert.h>

#include "base/count.h"
#include "plan/stages.h"

/* The blocks that use a tensor, first and last. They differ only for a tied one. */
typedef struct {
    int first, last;
} users;

static users *find_users(pt_arena *arena, const pt_model *model)
{
    users *of_tensor = PT_NEW(arena, users, model->n_tensors);
    for (int tensor = 0; tensor < model->n_tensors; tensor++)
        of_tensor[tensor].first = model->n_blocks;
    for (int block = 0; block < model->n_blocks; block++) {
        for (int param = 0; param < PT_BLOCK_MAX_PARAMS; param++) {
            pt_param_rows rows = model->blocks[block].params[param];
            const int both[] = {rows.weight, rows.bias};
            for (int i = 0; i < 2 && both[i] != PT_NO_TENSOR; i++)
                of_tensor[both[i]] = (users){(int)pt_min(of_tensor[both[i]].first, block), block};
        }
    }
    return of_tensor;
}

static bool starts_unit(const pt_plan *plan, const users *of_tensor, int tensor)
{
    if (tensor == 0)
        return true;
    users before = of_tensor[tensor - 1], now = of_tensor[tensor];
    if (before.first != before.last || now.first != now.last)
        return true;
    const pt_ddp_config *ddp = &plan->config->ddp;
    bool full = ddp->use_megatron_fsdp || plan->units[plan->n_units - 1].count >= ddp->bucket_size;
    return full && now.first != before.first;
}

static void group_tensors(pt_arena *arena, pt_plan *plan)
{
    const users *of_tensor = find_users(arena, &plan->model);
    for (int i = 0; i < plan->model.n_tensors; i++) {
        pt_tensor *tensor = &plan->model.tensors[i];
        if (starts_unit(plan, of_tensor, i)) {
            const char *name = pt_arena_printf(arena, "the unit from %s", tensor->name);
            *PT_PUSH(arena, plan->units, plan->n_units) = (pt_unit){name, .first_tensor = i};
        }
        pt_unit *unit = &plan->units[plan->n_units - 1];
        tensor->unit = plan->n_units - 1;
        tensor->offset = unit->count;
        unit->n_tensors++;
        unit->count += pt_round_up(pt_tensor_count(tensor), PT_UNIT_ALIGNMENT);
    }
    int64_t multiple = (int64_t)PT_UNIT_ALIGNMENT * pt_mesh_size(&plan->mesh, PT_DATA_AXES);
    for (int unit = 0; unit < plan->n_units; unit++)
        plan->units[unit].count = pt_round_up(plan->units[unit].count, multiple);
}

static pt_block_units units_of_block(const pt_model *model, const pt_block *block)
{
    pt_block_units used = {0};
    for (int param = 0; param < PT_BLOCK_MAX_PARAMS; param++) {
        if (block->params[param].weight == PT_NO_TENSOR)
            continue;
        int unit = model->tensors[block->params[param].weight].unit, slot = 0;
        while (slot < used.count && used.units[slot] != unit)
            slot++;
        assert(slot < PT_BLOCK_MAX_UNITS);
        used.units[slot] = unit;
        used.count = (int)pt_max(used.count, slot + 1);
        used.of_param[param] = slot;
    }
    return used;
}

static pt_unit_buffers add_unit_buffers(pt_arena *arena, pt_plan *plan, int unit)
{
    const pt_config *config = plan->config;
    const pt_placement *placement = &plan->placement;
    pt_buffer weights = {PT_WEIGHTS, true, .dtype = config->precision.weights,
                         .sharded = placement->weights};
    pt_buffer gradients = {PT_GRADIENTS, true, .dtype = config->precision.gradients,
                           .sharded = placement->gradients};
    pt_buffer state = {PT_OPTIMIZER, true, .dtype = PT_F32, .sharded = placement->optimizer};

    pt_unit_buffers buffers = {.weights = pt_plan_add_unit_buffer(arena, plan, unit, weights)};
    buffers.master = weights.dtype == PT_F32 ? buffers.weights
                                             : pt_plan_add_unit_buffer(arena, plan, unit, state);
    if (config->validation.skip_train)
        return buffers;
    buffers.gradients = pt_plan_add_unit_buffer(arena, plan, unit, gradients);
    buffers.m = pt_plan_add_unit_buffer(arena, plan, unit, state);
    if (config->optimizer.optimizer == PT_ADAM)
        buffers.v = pt_plan_add_unit_buffer(arena, plan, unit, state);
    return buffers;
}

void pt_plan_units(pt_arena *arena, pt_plan *plan)
{
    group_tensors(arena, plan);
    plan->block_units = PT_NEW(arena, pt_block_units, plan->model.n_blocks);
    for (int block = 0; block < plan->model.n_blocks; block++)
        plan->block_units[block] = units_of_block(&plan->model, &plan->model.blocks[block]);
    plan->unit_buffers = PT_NEW(arena, pt_unit_buffers, plan->n_units);
    for (int unit = 0; unit < plan->n_units; unit++)
        plan->unit_buffers[unit] = add_unit_buffers(arena, plan, unit);
}
