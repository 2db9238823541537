/* The 1F1B schedule: each stage warms up with some forward tasks, alternates forward and backward,
 * and drains. With one stage that is gradient accumulation, and with several chunks a stage it is
 * the interleaved schedule. */
#include <assert.h>

#include "base/count.h"
#include "plan/phases.h"

enum { FORWARD_TIME = 1, BACKWARD_TIME = 2 };

typedef struct {
    int n_stages, n_rounds, n_microbatches; /* A round is one chunk on each stage. */
    int group;
} shape;

/* Microbatches go through the rounds in groups. A group that is smaller than the pipeline would
 * stall it, so such a remainder is divided among the groups before it. */
static int group_size(const shape *s, int index)
{
    int n_full = s->n_microbatches / s->group, rest = s->n_microbatches % s->group;
    if (n_full && rest < s->n_stages)
        return (int)pt_range_share(s->n_microbatches, n_full, index).count;
    return index < n_full ? s->group : rest;
}

/* Returns the first stage's tasks of one direction, in order. */
static pt_task *order_of(pt_arena *arena, const shape *s, bool backward)
{
    pt_task *tasks = PT_NEW(arena, pt_task, (size_t)s->n_microbatches * s->n_rounds), *next = tasks;
    for (int index = 0, first = 0; first < s->n_microbatches; first += group_size(s, index++))
        for (int round = 0; round < s->n_rounds; round++)
            for (int i = 0; i < group_size(s, index); i++)
                *next++ =
                    (pt_task){.backward = backward,
                              .chunk = (backward ? s->n_rounds - 1 - round : round) * s->n_stages,
                              .microbatch = first + i};
    return tasks;
}

static int warmup_tasks(const shape *s, int stage)
{
    int later_stages = s->n_stages - 1 - stage;
    return s->n_rounds == 1 ? later_stages
                            : 2 * later_stages + (s->n_rounds - 1) * group_size(s, 0);
}

static pt_timetable order_tasks(pt_arena *arena, const shape *s, bool training)
{
    int n_each_way = s->n_microbatches * s->n_rounds;
    pt_timetable table = {.of_stage = PT_NEW(arena, pt_task *, s->n_stages),
                          .n_tasks = (training ? 2 : 1) * n_each_way};
    const pt_task *forward = order_of(arena, s, false), *backward = order_of(arena, s, true);
    for (int stage = 0; stage < s->n_stages; stage++) {
        pt_task *tasks = table.of_stage[stage] = PT_NEW(arena, pt_task, table.n_tasks);
        int warmup = training ? warmup_tasks(s, stage) : n_each_way;
        for (int i = 0, n_forward = 0; i < table.n_tasks; i++) {
            int n_backward = i - n_forward;
            bool goes_forward = n_forward < n_each_way && n_forward - n_backward <= warmup;
            tasks[i] = goes_forward ? forward[n_forward++] : backward[n_backward];
            tasks[i].chunk += stage;
        }
    }
    return table;
}

/* How many tasks a microbatch has been through, and when the last one ended. */
typedef struct {
    int n_done;
    int64_t ready;
} journey;

/* Starts a task as early as its stage and its microbatch allow. Returns false if the task that
 * makes its input has no time yet. */
static bool time_task(pt_task *task, int64_t stage_free, journey *microbatch, int n_chunks)
{
    if (microbatch->n_done != (task->backward ? 2 * n_chunks - 1 - task->chunk : task->chunk))
        return false;
    task->start = pt_max(stage_free, microbatch->ready);
    task->end = task->start + (task->backward ? BACKWARD_TIME : FORWARD_TIME);
    *microbatch = (journey){.n_done = microbatch->n_done + 1, .ready = task->end};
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

static shape shape_of(const pt_model_config *model, int n_microbatches)
{
    int64_t n_stages = model->pipeline_model_parallel_size;
    int64_t group = pt_max(model->microbatch_group_size_per_vp_stage, n_stages);
    return (shape){.n_stages = (int)n_stages,
                   .n_rounds = (int)model->virtual_pipeline_model_parallel_size,
                   .n_microbatches = n_microbatches,
                   .group = (int)pt_min(group, n_microbatches)};
}

int pt_plan_most_in_flight(const pt_model_config *model, int n_microbatches, int stage)
{
    shape s = shape_of(model, n_microbatches);
    return (int)pt_min(warmup_tasks(&s, stage) + 1, (int64_t)n_microbatches * s.n_rounds);
}

/* The first group keeps its size, since that sets how far the stages run ahead. */
int pt_plan_n_listed(const pt_plan *plan, int n_microbatches, int n_groups)
{
    shape s = shape_of(&plan->config->model, n_microbatches);
    if (n_microbatches / s.group <= n_groups)
        return n_microbatches;
    int rest = n_microbatches % s.group;
    if (rest < s.n_stages)
        rest = (int)pt_min(rest, (int64_t)n_groups * (group_size(&s, 0) - s.group));
    return n_groups * s.group + rest;
}

pt_timetable pt_plan_timetable(pt_arena *arena, const pt_plan *plan, const pt_action_list *list)
{
    shape s = shape_of(&plan->config->model, list->n_listed);
    pt_timetable table = order_tasks(arena, &s, list->training);
    table.end = time_tasks(arena, &s, &table);
    int64_t each = (int64_t)s.n_rounds * (FORWARD_TIME + (list->training ? BACKWARD_TIME : 0));
    /* Microbatches that are left out would add no idle time. */
    table.bubble =
        (double)(table.end - each * list->n_listed) / (double)(each * list->n_microbatches);
    return table;
}
