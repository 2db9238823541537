/* Groups a stage's tensors into units: a block's under FSDP, and otherwise a bucket of several
 * blocks' within one chunk. */
#include <assert.h>

#include "base/count.h"
#include "plan/phases.h"

/* The first of the stage's blocks to use a tensor. */
typedef struct {
    bool exists;
    int block, chunk;
} user;

static void note_users(const pt_plan *plan, int chunk, user *of_tensor)
{
    for (int block = plan->chunk_starts[chunk]; block < plan->chunk_starts[chunk + 1]; block++) {
        for (int param = 0; param < PT_BLOCK_MAX_PARAMS; param++) {
            pt_param_rows rows = plan->model.blocks[block].params[param];
            const int both[] = {rows.weight, rows.bias};
            for (int i = 0; i < 2 && both[i] != PT_NO_TENSOR; i++)
                if (!of_tensor[both[i]].exists)
                    of_tensor[both[i]] = (user){true, block, chunk};
        }
    }
}

/* A tied tensor is alone, so that both ends of the model shard it alike. */
static bool is_tied(const pt_tensor *tensor)
{
    return tensor->copies[0] & PT_AXIS(PT_ENDS);
}

static bool are_placed_alike(const pt_tensor *a, const pt_tensor *b)
{
    return !is_tied(a) && !is_tied(b) && a->n_experts == b->n_experts && a->balances == b->balances;
}

static bool starts_unit(const pt_stage *stage, const user *of_tensor, int row)
{
    if (row == 0 || !of_tensor[row - 1].exists)
        return true;
    const pt_tensor *tensor = &stage->plan->model.tensors[row];
    user before = of_tensor[row - 1], now = of_tensor[row];
    if (!are_placed_alike(tensor - 1, tensor) || before.chunk != now.chunk)
        return true;
    const pt_ddp_config *ddp = &stage->plan->config->ddp;
    bool full =
        ddp->use_megatron_fsdp || stage->units[stage->n_units - 1].count >= ddp->bucket_size;
    return full && now.block != before.block;
}

/* Lengthens the unit by elements that have these copies. */
static void extend(pt_arena *arena, const pt_mesh *mesh, pt_unit *unit, int64_t count,
                   pt_axes copies)
{
    if (pt_mesh_size(mesh, copies) == 1)
        copies = 0;
    if (!unit->n_stretches || unit->stretches[unit->n_stretches - 1].copies != copies)
        *PT_PUSH(arena, unit->stretches, unit->n_stretches) =
            (pt_stretch){{unit->count, 0}, copies};
    unit->stretches[unit->n_stretches - 1].range.count += count;
    unit->count += count;
}

static void pad(pt_unit *unit, int64_t multiple)
{
    int64_t zeros = pt_round_up(unit->count, multiple) - unit->count;
    unit->stretches[unit->n_stretches - 1].range.count += zeros;
    unit->count += zeros;
}

static void group_tensors(pt_arena *arena, pt_stage *stage, const user *of_tensor)
{
    const pt_plan *plan = stage->plan;
    for (int row = 0; row < plan->model.n_tensors; row++) {
        const pt_tensor *tensor = &plan->model.tensors[row];
        if (!of_tensor[row].exists)
            continue;
        if (starts_unit(stage, of_tensor, row))
            *PT_PUSH(arena, stage->units, stage->n_units) = (pt_unit){
                .name = pt_arena_printf(arena, "the unit from %s", tensor->name),
                .placement = pt_placement_of(tensor, &plan->config->ddp, &plan->mesh),
                .precision = pt_tensor_precision(tensor, plan->config),
                .balances = tensor->balances,
                .slots = &stage->slots[row],
            };
        pt_unit *unit = &stage->units[stage->n_units - 1];
        stage->slots[row] = (pt_slot){tensor, stage->n_units - 1, unit->count};
        unit->n_slots++;
        pt_part largest = pt_tensor_part(tensor, &plan->mesh, 0);
        for (int i = 0; i < tensor->n_segments; i++)
            extend(arena, &plan->mesh, unit, largest.segments[i], tensor->copies[i]);
        pad(unit, PT_UNIT_ALIGNMENT);
    }
    for (pt_unit *unit = stage->units; unit != stage->units + stage->n_units; unit++)
        pad(unit, (int64_t)PT_UNIT_ALIGNMENT * pt_mesh_size(&plan->mesh, unit->placement.data));
}

static pt_block_units units_of_block(const pt_stage *stage, const pt_block *block)
{
    pt_block_units used = {0};
    for (int param = 0; param < PT_BLOCK_MAX_PARAMS; param++) {
        if (block->params[param].weight == PT_NO_TENSOR)
            continue;
        int unit = stage->slots[block->params[param].weight].unit, at = 0;
        while (at < used.count && used.units[at] != unit)
            at++;
        assert(at < PT_BLOCK_MAX_UNITS);
        used.units[at] = unit;
        used.count = (int)pt_max(used.count, at + 1);
        used.of_param[param] = at;
    }
    return used;
}

static pt_unit_buffers add_unit_buffers(pt_arena *arena, pt_stage *stage, int unit)
{
    const pt_config *config = stage->plan->config;
    const pt_placement *placement = &stage->units[unit].placement;
    pt_buffer weights = {PT_WEIGHTS, true, .dtype = stage->units[unit].precision.weights,
                         .sharded = placement->weights};
    pt_buffer gradients = {PT_GRADIENTS, true, .dtype = stage->units[unit].precision.gradients,
                           .sharded = placement->gradients};
    pt_buffer state = {PT_OPTIMIZER, true, .dtype = PT_F32, .sharded = placement->optimizer};

    pt_unit_buffers buffers = {.weights = pt_plan_add_unit_buffer(arena, stage, unit, weights)};
    buffers.master = weights.dtype == PT_F32 ? buffers.weights
                                             : pt_plan_add_unit_buffer(arena, stage, unit, state);
    if (config->validation.skip_train)
        return buffers;
    buffers.gradients = pt_plan_add_unit_buffer(arena, stage, unit, gradients);
    if (stage->units[unit].balances)
        return buffers;
    buffers.m = pt_plan_add_unit_buffer(arena, stage, unit, state);
    if (config->optimizer.optimizer == PT_ADAM)
        buffers.v = pt_plan_add_unit_buffer(arena, stage, unit, state);
    return buffers;
}

void pt_plan_units(pt_arena *arena, pt_stage *stage)
{
    const pt_plan *plan = stage->plan;
    int n_stages = plan->mesh.size[PT_PP];
    pt_arena temporary = {0};
    user *of_tensor = PT_NEW(&temporary, user, plan->model.n_tensors);
    for (int chunk = stage->index; chunk < plan->n_chunks; chunk += n_stages)
        note_users(plan, chunk, of_tensor);
    stage->slots = PT_NEW(arena, pt_slot, plan->model.n_tensors);
    group_tensors(arena, stage, of_tensor);
    pt_arena_free(&temporary);

    stage->block_units = PT_NEW(arena, pt_block_units, plan->model.n_blocks);
    for (int chunk = stage->index; chunk < plan->n_chunks; chunk += n_stages)
        for (int block = plan->chunk_starts[chunk]; block < plan->chunk_starts[chunk + 1]; block++)
            stage->block_units[block] = units_of_block(stage, &plan->model.blocks[block]);
    stage->unit_buffers = PT_NEW(arena, pt_unit_buffers, stage->n_units);
    for (int unit = 0; unit < stage->n_units; unit++)
        stage->unit_buffers[unit] = add_unit_buffers(arena, stage, unit);
}
