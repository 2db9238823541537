/* Gives every buffer its offset. A pool holds its persistent buffers, then an area that transient
 * ones share as their lifetimes allow, and that the lists use in turn. */
#include <assert.h>

#include "base/count.h"
#include "plan/phases.h"

int pt_plan_add_buffer(pt_arena *arena, pt_stage *stage, pt_buffer buffer)
{
    buffer.bytes = pt_round_up(buffer.bytes, PT_BUFFER_ALIGNMENT);
    *PT_PUSH(arena, stage->buffers, stage->n_buffers) = buffer;
    return stage->n_buffers - 1;
}

int pt_plan_add_unit_buffer(pt_arena *arena, pt_stage *stage, int unit, pt_buffer buffer)
{
    int64_t count = stage->units[unit].count / pt_mesh_size(&stage->plan->mesh, buffer.sharded);
    buffer.bytes = pt_buffer_bytes(&buffer, count);
    return pt_plan_add_buffer(arena, stage, buffer);
}

/* The free ranges of bytes, ascending and not adjacent. The last has no end, so a buffer always
 * fits. */
typedef struct {
    pt_range *holes;
    int count;
} free_list;

static void remove_hole(free_list *list, int at)
{
    list->count--;
    memmove(&list->holes[at], &list->holes[at + 1], (list->count - at) * sizeof *list->holes);
}

static int64_t take(free_list *list, int64_t bytes)
{
    int best = list->count - 1;
    for (int i = 0; i < list->count; i++)
        if (list->holes[i].count >= bytes && list->holes[i].count < list->holes[best].count)
            best = i;
    pt_range *hole = &list->holes[best];
    int64_t offset = hole->first;
    *hole = (pt_range){offset + bytes, hole->count - bytes};
    if (!hole->count)
        remove_hole(list, best);
    return offset;
}

static void merge_with_next(free_list *list, int at)
{
    pt_range *hole = &list->holes[at];
    if (hole[0].first + hole[0].count == hole[1].first) {
        hole[0].count += hole[1].count;
        remove_hole(list, at + 1);
    }
}

static void give_back(free_list *list, pt_range range)
{
    int at = list->count++;
    for (; at > 0 && list->holes[at - 1].first > range.first; at--)
        list->holes[at] = list->holes[at - 1];
    list->holes[at] = range;
    merge_with_next(list, at);
    if (at > 0)
        merge_with_next(list, at - 1);
}

/* Returns the index of the last action that names each buffer. */
static int *find_last_uses(pt_arena *arena, const pt_stage *stage, const pt_action_list *list)
{
    int *uses = PT_NEW(arena, int, stage->n_buffers);
    for (int i = 0; i < list->n_actions; i++) {
        int named[PT_ACTION_MAX_BUFFERS], n_named = pt_action_buffers(&list->actions[i], named);
        for (int b = 0; b < n_named; b++)
            uses[named[b]] = i;
    }
    return uses;
}

/* Puts the longest-lived buffer first, so that memory is taken and returned like a stack. */
static void sort_by_life(int *buffers, int count, const int *last_use)
{
    for (int i = 1; i < count; i++) {
        int buffer = buffers[i], at = i;
        for (; at > 0 && last_use[buffers[at - 1]] < last_use[buffer]; at--)
            buffers[at] = buffers[at - 1];
        buffers[at] = buffer;
    }
}

/* Returns where a pool's persistent buffers end. */
static int64_t floor_of(const pt_stage *stage, pt_pool pool)
{
    int64_t bytes = 0;
    for (int i = 0; i < stage->n_persistent; i++)
        bytes += stage->buffers[i].pool == pool ? stage->buffers[i].bytes : 0;
    return bytes;
}

void pt_plan_place_persistent(pt_stage *stage)
{
    stage->n_persistent = stage->n_buffers;
    for (pt_buffer *buffer = stage->buffers; buffer < stage->buffers + stage->n_buffers; buffer++) {
        assert(buffer->persistent);
        buffer->offset = stage->pool_bytes[buffer->pool];
        stage->pool_bytes[buffer->pool] += buffer->bytes;
    }
}

void pt_plan_place_transients(pt_stage *stage, const pt_action_list *list)
{
    pt_arena temporary = {0};
    const int *last_use = find_last_uses(&temporary, stage, list);
    bool *placed = PT_NEW(&temporary, bool, stage->n_buffers);
    free_list pools[PT_POOL_COUNT];
    for (pt_pool pool = 0; pool < PT_POOL_COUNT; pool++) {
        pools[pool] =
            (free_list){.holes = PT_NEW(&temporary, pt_range, stage->n_buffers + 1), .count = 1};
        int64_t floor = floor_of(stage, pool);
        pools[pool].holes[0] = (pt_range){floor, INT64_MAX - floor};
    }

    for (int i = 0; i < list->n_actions; i++) {
        int named[PT_ACTION_MAX_BUFFERS], n_named = pt_action_buffers(&list->actions[i], named);
        sort_by_life(named, n_named, last_use);
        for (int b = 0; b < n_named; b++) {
            pt_buffer *buffer = &stage->buffers[named[b]];
            if (buffer->persistent || placed[named[b]])
                continue;
            placed[named[b]] = true;
            buffer->offset = take(&pools[buffer->pool], buffer->bytes);
            int64_t *pool_bytes = &stage->pool_bytes[buffer->pool];
            *pool_bytes = pt_max(*pool_bytes, buffer->offset + buffer->bytes);
        }
        for (int b = 0; b < n_named; b++) {
            const pt_buffer *buffer = &stage->buffers[named[b]];
            if (buffer->persistent || last_use[named[b]] != i)
                continue;
            /* All lanes follow the main one, so from here any may reuse the memory. */
            assert(list->actions[i].lane == PT_MAIN_LANE);
            give_back(&pools[buffer->pool], (pt_range){buffer->offset, buffer->bytes});
        }
    }
    pt_arena_free(&temporary);
}

void pt_plan_place_start_up(pt_arena *arena, pt_stage *stage)
{
    int64_t floor = floor_of(stage, PT_ACTIVATIONS), *end = &stage->pool_bytes[PT_ACTIVATIONS];
    *end = pt_max(*end, floor + PT_LEAST_START_UP_BYTES);
    stage->start_up = pt_plan_add_buffer(
        arena, stage, (pt_buffer){.pool = PT_ACTIVATIONS, .bytes = *end - floor, .offset = floor});
}
