/* One forward, one backward: each stage runs ahead by some forward tasks, alternates, and drains.
 * With one stage that is plain accumulation, and with several chunks a stage it is interleaving. */
#include <assert.h>

#include "base/count.h"
#include "plan/phases.h"

enum { FORWARD_TIME = 1, BACKWARD_TIME = 2 };

typedef struct {
    int n_stages, n_rounds, n_microbatches; /* A round is one chunk on each stage. */
    int group;
} shape;

/* Microbatches go through the rounds in groups. One that is smaller than the pipeline would stall
 * it, so such a remainder is shared out among the groups before it. */
static int group_size(const shape *s, int index)
{
    int n_full = s->n_microbatches / s->group, rest = s->n_microbatches % s->group;
    if (n_full && rest < s->n_stages)
        return (int)pt_range_share(s->n_microbatches, n_full, index).count;
    return index < n_full ? s->group : rest;
}

/* The order of one direction's tasks, on the first stage. */
static pt_task *order_of(pt_arena *arena, const shape *s, bool backward)
{
    pt_task *tasks = PT_NEW(arena, pt_task, (size_t)s->n_microbatches * s->n_rounds), *next = tasks;
    for (int index = 0, first = 0; first < s->n_microbatches; first += group_size(s, index++))
        for (int round = 0; round < s->n_rounds; round++)
            for (int i = 0; i < group_size(s, index); i++)
                *next++ =
                    (pt_task){backward, (backward ? s->n_rounds - 1 - round : round) * s->n_stages,
                              .microbatch = first + i};
    return tasks;
}

static int lead_of(const shape *s, int stage)
{
    int later_stages = s->n_stages - 1 - stage;
    return s->n_rounds == 1 ? later_stages
                            : 2 * later_stages + (s->n_rounds - 1) * group_size(s, 0);
}

static pt_timetable order_tasks(pt_arena *arena, const shape *s, bool training)
{
    int n_each_way = s->n_microbatches * s->n_rounds;
    pt_timetable table = {PT_NEW(arena, pt_task *, s->n_stages),
                          .n_tasks = (training ? 2 : 1) * n_each_way};
    const pt_task *forward = order_of(arena, s, false), *backward = order_of(arena, s, true);
    for (int stage = 0; stage < s->n_stages; stage++) {
        pt_task *tasks = table.of_stage[stage] = PT_NEW(arena, pt_task, table.n_tasks);
        int lead = training ? lead_of(s, stage) : n_each_way;
        for (int i = 0, n_forward = 0; i < table.n_tasks; i++) {
            int n_backward = i - n_forward;
            bool goes_forward = n_forward < n_each_way && n_forward - n_backward <= lead;
            tasks[i] = goes_forward ? forward[n_forward++] : backward[n_backward];
            tasks[i].chunk += stage;
        }
    }
    return table;
}

/* Where a microbatch is on its way out and back. */
typedef struct {
    int n_done;
    int64_t ready;
} journey;

/* Starts a task as early as its stage and its microbatch allow, unless its input has no time yet.
 */
static bool time_task(pt_task *task, int64_t stage_free, journey *microbatch, int n_chunks)
{
    if (microbatch->n_done != (task->backward ? 2 * n_chunks - 1 - task->chunk : task->chunk))
        return false;
    task->start = pt_max(stage_free, microbatch->ready);
    task->end = task->start + (task->backward ? BACKWARD_TIME : FORWARD_TIME);
    *microbatch = (journey){microbatch->n_done + 1, task->end};
    return true;
}

/* Returns when the last task ends. */
static int64_t time_tasks(pt_arena *arena, const shape *s, const pt_timetable *table)
{
    journey *journeys = PT_NEW(arena, journey, s->n_microbatches);
    int *n_timed = PT_NEW(arena, int, s->n_stages);
    int64_t end = 0;
    for (bool progress = true; progress;) {
        progress = false;
        for (int stage = 0; stage < s->n_stages; stage++) {
            for (int *at = &n_timed[stage]; *at < table->n_tasks; ++*at) {
                pt_task *task = &table->of_stage[stage][*at];
                if (!time_task(task, *at ? task[-1].end : 0, &journeys[task->microbatch],
                               s->n_rounds * s->n_stages))
                    break;
                end = pt_max(end, task->end);
                progress = true;
            }
        }
    }
    for (int stage = 0; stage < s->n_stages; stage++)
        assert(n_timed[stage] == table->n_tasks);
    return end;
}

pt_timetable pt_plan_timetable(pt_arena *arena, const pt_plan *plan, const pt_action_list *list)
{
    int n_stages = plan->mesh.size[PT_PP];
    int64_t group = plan->config->model.microbatch_group_size_per_vp_stage;
    shape s = {n_stages, plan->n_chunks / n_stages, list->n_microbatches,
               (int)pt_min(pt_max(group, n_stages), list->n_microbatches)};
    pt_timetable table = order_tasks(arena, &s, list->training);
    int64_t busy = (int64_t)s.n_microbatches * s.n_rounds *
                   (FORWARD_TIME + (list->training ? BACKWARD_TIME : 0));
    table.bubble = (double)(time_tasks(arena, &s, &table) - busy) / (double)busy;
    return table;
}
