/* Gives every buffer its offset. A pool holds its persistent buffers, then an area that transient
 * ones share as their lifetimes allow, and that the two lists use in turn. */
#include <assert.h>

#include "base/count.h"
#include "plan/stages.h"

int pt_plan_add_buffer(pt_arena *arena, pt_plan *plan, pt_buffer buffer)
{
    buffer.bytes = pt_round_up(buffer.bytes, PT_BUFFER_ALIGNMENT);
    *PT_PUSH(arena, plan->buffers, plan->n_buffers) = buffer;
    return plan->n_buffers - 1;
}

int pt_plan_add_unit_buffer(pt_arena *arena, pt_plan *plan, int unit, pt_buffer buffer)
{
    int64_t count = plan->units[unit].count / pt_mesh_size(&plan->mesh, buffer.sharded);
    buffer.bytes = count * pt_dtype_bytes(buffer.dtype);
    return pt_plan_add_buffer(arena, plan, buffer);
}

/* Free ranges of bytes, ascending and apart. The last has no end, so something always fits. */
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

/* How many actions name each buffer. */
static int *count_uses(pt_arena *arena, const pt_plan *plan, const pt_action_list *list)
{
    int *uses = PT_NEW(arena, int, plan->n_buffers);
    for (int i = 0; i < list->n_actions; i++) {
        int named[PT_ACTION_MAX_BUFFERS], n_named = pt_action_buffers(&list->actions[i], named);
        for (int b = 0; b < n_named; b++)
            uses[named[b]]++;
    }
    return uses;
}

static void place_transients(pt_plan *plan, const pt_action_list *list, const int64_t *floors)
{
    pt_arena temporary = {0};
    int *uses_left = count_uses(&temporary, plan, list);
    bool *placed = PT_NEW(&temporary, bool, plan->n_buffers);
    free_list pools[PT_POOL_COUNT];
    for (pt_pool pool = 0; pool < PT_POOL_COUNT; pool++) {
        pools[pool] = (free_list){PT_NEW(&temporary, pt_range, plan->n_buffers + 1), 1};
        pools[pool].holes[0] = (pt_range){floors[pool], INT64_MAX - floors[pool]};
    }

    for (int i = 0; i < list->n_actions; i++) {
        int named[PT_ACTION_MAX_BUFFERS], n_named = pt_action_buffers(&list->actions[i], named);
        for (int b = 0; b < n_named; b++) {
            pt_buffer *buffer = &plan->buffers[named[b]];
            if (buffer->persistent || placed[named[b]])
                continue;
            placed[named[b]] = true;
            buffer->offset = take(&pools[buffer->pool], buffer->bytes);
            int64_t *pool_bytes = &plan->pool_bytes[buffer->pool];
            *pool_bytes = pt_max(*pool_bytes, buffer->offset + buffer->bytes);
        }
        for (int b = 0; b < n_named; b++) {
            const pt_buffer *buffer = &plan->buffers[named[b]];
            if (buffer->persistent || --uses_left[named[b]])
                continue;
            /* Both lanes follow the main one, so from here either may reuse the memory. */
            assert(list->actions[i].lane == PT_MAIN_LANE);
            give_back(&pools[buffer->pool], (pt_range){buffer->offset, buffer->bytes});
        }
    }
    pt_arena_free(&temporary);
}

void pt_plan_place_buffers(pt_plan *plan)
{
    int64_t floors[PT_POOL_COUNT] = {0};
    for (int i = 0; i < plan->n_buffers; i++) {
        pt_buffer *buffer = &plan->buffers[i];
        if (buffer->persistent) {
            buffer->offset = floors[buffer->pool];
            floors[buffer->pool] += buffer->bytes;
        }
    }
    memcpy(plan->pool_bytes, floors, sizeof floors);
    place_transients(plan, &plan->update, floors);
    place_transients(plan, &plan->evaluation, floors);
}
