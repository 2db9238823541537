/* Derives the waits between the two lanes from the buffers that actions name. The side lane always
 * follows the main one, so only the other direction is in question. */
#include <assert.h>

#include "base/count.h"
#include "plan/stages.h"

/* A collective does, so that all ranks start theirs in one order. */
static bool follows_whole_side_lane(pt_action_kind kind)
{
    return kind == PT_GATHER || kind == PT_REDUCE || kind == PT_JOIN;
}

static int count_events(const pt_action_list *list)
{
    int outstanding = 0, most = 0;
    for (int i = 0; i < list->n_actions; i++) {
        outstanding += list->actions[i].signals - list->actions[i].awaits;
        most = (int)pt_max(most, outstanding);
    }
    return most;
}

void pt_plan_order(const pt_plan *plan, pt_action_list *list)
{
    /* Indices of actions. The first is never on the side lane, so 0 means none. */
    pt_arena temporary = {0};
    int *side_touch = PT_NEW(&temporary, int, plan->n_buffers);
    int last_side = 0, awaited = 0;

    for (int i = 0; i < list->n_actions; i++) {
        pt_action *action = &list->actions[i];
        int buffers[PT_ACTION_MAX_BUFFERS], n_buffers = pt_action_buffers(action, buffers);
        if (action->lane == PT_SIDE_LANE) {
            last_side = i;
            for (int b = 0; b < n_buffers; b++)
                side_touch[buffers[b]] = i;
            continue;
        }
        int needed = follows_whole_side_lane(action->kind) ? last_side : 0;
        for (int b = 0; b < n_buffers; b++)
            needed = (int)pt_max(needed, side_touch[buffers[b]]);
        if (needed > awaited) {
            action->awaits = list->actions[needed].signals = true;
            awaited = needed;
        }
    }
    assert(awaited == last_side);
    list->n_events = count_events(list);
    pt_arena_free(&temporary);
}
