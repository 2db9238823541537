#include "train/replicas.h"

#include <assert.h>
#include <string.h>
#include <xxhash.h>

#include "base/count.h"
#include "exec/actions.h"

enum { HASH_BYTES = sizeof(uint64_t) };

pt_replicas pt_replicas_of(pt_arena *arena, const pt_executor *executor)
{
    return (pt_replicas){.executor = executor,
                         .hashes = PT_NEW(arena, uint64_t, executor->plan->model.n_tensors)};
}

/* Copies device memory into the staging memory, once all queued work has run. */
static pt_status download(const pt_replicas *replicas, const void *from, int64_t bytes,
                          pt_error *err)
{
    const pt_executor *executor = replicas->executor;
    return pt_executor_transfer(
        executor, (pt_transfer_op){.to = executor->staging, .from = from, .bytes = bytes}, err);
}

/* All-gathers a unit's weights, since outside its own shard a rank's copy is an update old. */
static void gather_weights(const pt_executor *executor, int unit)
{
    pt_gathers gathers = pt_stage_param_gathers(executor->stage, unit);
    for (int i = 0; i < gathers.count; i++)
        pt_action_queue(executor, &executor->stage->update,
                        &(pt_action){PT_GATHER, .move = gathers.moves[i]}, executor->device->main);
}

/* Folds what `piece` holds of a tensor within `range` into that tensor's hash. */
static pt_status hash_range(const pt_replicas *replicas, const pt_slot *slot, pt_piece piece,
                            pt_range range, pt_error *err)
{
    const pt_executor *executor = replicas->executor;
    const pt_buffer *buffer = &executor->stage->buffers[piece.buffer];
    pt_range shard = pt_executor_shard(executor, slot->unit, piece.sharded);
    pt_range held = pt_shard_overlap(&executor->plan->mesh, executor->rank,
                                     pt_range_overlap(shard, range), slot);
    int64_t first = held.first - shard.first;
    int64_t count = pt_round_up(held.count, buffer->dtype == PT_BYTE ? PT_UNIT_ALIGNMENT : 1);
    const void *data = pt_executor_piece(executor, slot->unit, piece).data;
    uint64_t *hash = &replicas->hashes[slot - executor->stage->slots];
    for (int64_t at = pt_buffer_bytes(buffer, first), end = pt_buffer_bytes(buffer, first + count);
         at < end; at += PT_STAGING_BYTES) {
        int64_t bytes = pt_min(PT_STAGING_BYTES, end - at);
        PT_TRY(download(replicas, pt_offset(data, at), bytes, err));
        *hash = XXH3_64bits_withSeed(executor->staging, (size_t)bytes, *hash);
    }
    return PT_OK;
}

/* Hashes those of a unit's elements that all ranks along `axis` hold. */
static pt_status hash_unit(const pt_replicas *replicas, int index, pt_axis axis, pt_error *err)
{
    const pt_unit *unit = &replicas->executor->stage->units[index];
    const pt_unit_buffers *buffers = &replicas->executor->stage->unit_buffers[index];
    bool is_replicated = unit->placement.data & ~unit->placement.weights & PT_AXIS(axis);
    pt_piece piece = {.buffer = buffers->weights, .sharded = unit->placement.weights};
    /* Each tensor rank quantises with its own scale, so copies may rightly have other codes. */
    if (unit->is_packed && !is_replicated)
        piece =
            (pt_piece){.buffer = buffers->state[PT_MASTER], .sharded = unit->placement.optimizer};

    for (int i = 0; i < unit->n_slots; i++) {
        if (is_replicated)
            PT_TRY(hash_range(replicas, unit->slots[i], piece, (pt_range){0, unit->count}, err));
        for (int s = 0; s < unit->n_stretches; s++)
            if (unit->stretches[s].copies & PT_AXIS(axis))
                PT_TRY(hash_range(replicas, unit->slots[i], piece, unit->stretches[s].range, err));
    }
    return PT_OK;
}

static int rank_of_member(const pt_executor *executor, pt_axis axis, int member)
{
    const pt_mesh *mesh = &executor->plan->mesh;
    int group = pt_mesh_group(mesh, executor->rank, PT_AXIS(axis)), rank = 0;
    while (pt_mesh_group(mesh, rank, PT_AXIS(axis)) != group ||
           pt_mesh_index(mesh, rank, axis) != member)
        rank++;
    return rank;
}

static pt_status compare_rows(const pt_replicas *replicas, pt_axis axis, pt_range rows,
                              pt_error *err)
{
    const pt_executor *executor = replicas->executor;
    pt_stream *main = executor->device->main;
    const pt_group *group = executor->groups.along[axis];
    int64_t bytes = rows.count * HASH_BYTES;
    pt_matrix all = pt_matrix_of(pt_executor_buffer(executor, executor->stage->start_up), PT_BYTE,
                                 1, bytes * group->size);
    pt_matrix own = pt_matrix_cols(all, bytes * group->index, bytes);
    memcpy(executor->staging, replicas->hashes + rows.first, (size_t)bytes);
    pt_launch(main,
              &(pt_op){PT_OP_TRANSFER,
                       .transfer = {.to = own.data, .from = executor->staging, .bytes = bytes}});
    pt_groups_redistribute(&executor->groups, axis, main, all, own, "the weights' hashes");
    PT_TRY(download(replicas, all.data, all.cols, err));

    const uint64_t *hashes = executor->staging;
    for (int64_t row = 0; row < rows.count; row++)
        for (int member = 1; member < group->size; member++)
            if (hashes[member * rows.count + row] != hashes[row])
                return pt_fail(err, PT_ERR_RUN,
                               "ranks %d and %d should hold the same %s, but its bits differ. "
                               "Suspect their memory or the link between them",
                               rank_of_member(executor, axis, 0),
                               rank_of_member(executor, axis, member),
                               executor->plan->model.tensors[rows.first + row].name);
    return PT_OK;
}

/* The limit holds for every stage, since a group of replicas may span two. */
static int64_t most_hashes_at_once(const pt_plan *plan)
{
    int64_t bytes = PT_STAGING_BYTES;
    for (const pt_stage *s = plan->stages; s < plan->stages + plan->mesh.size[PT_PP]; s++)
        bytes = pt_min(bytes, s->buffers[s->start_up].bytes);
    return bytes / HASH_BYTES;
}

static pt_status check_along(const pt_replicas *replicas, pt_axis axis, pt_error *err)
{
    const pt_executor *executor = replicas->executor;
    int64_t n_rows = executor->plan->model.n_tensors;
    memset(replicas->hashes, 0, (size_t)n_rows * HASH_BYTES);
    for (int unit = 0; unit < executor->stage->n_units; unit++)
        PT_TRY(hash_unit(replicas, unit, axis, err));
    int64_t most_rows = most_hashes_at_once(executor->plan) / executor->groups.along[axis]->size;
    assert(most_rows > 0);
    for (int64_t row = 0; row < n_rows; row += most_rows)
        PT_TRY(compare_rows(replicas, axis, (pt_range){row, pt_min(most_rows, n_rows - row)}, err));
    return PT_OK;
}

pt_status pt_replicas_check(const pt_replicas *replicas, pt_error *err)
{
    const pt_executor *executor = replicas->executor;
    for (int unit = 0; unit < executor->stage->n_units; unit++)
        gather_weights(executor, unit);
    for (pt_axis axis = 0; axis < PT_AXIS_COUNT; axis++)
        if (executor->groups.along[axis] && executor->groups.along[axis]->size > 1)
            PT_TRY(check_along(replicas, axis, err));
    return PT_OK;
}
