/* Spells out a stage's tasks as passes, and puts its messages between them.
 *
 * Every stage orders its work by one clock: a task by its end, and a message by the end of the task
 * that made it. So no two stages can wait for each other, even if no send is buffered and nothing
 * overlaps; and a receive is posted before the task during which its message arrives. */
#include <assert.h>
#include <stdlib.h>

#include "base/count.h"
#include "plan/phases.h"

typedef struct {
    pt_arena *arena;
    const pt_plan *plan;
    bool training;
    pt_schedule schedule;
} builder;

static void add_step(builder *b, pt_step step)
{
    *PT_PUSH(b->arena, b->schedule.steps, b->schedule.count) = step;
}

/* Returns the first of the blocks that are recomputed together with `block`, or -1 if its
 * activations are saved. */
static int recomputed_from(const pt_plan *plan, int chunk, int block)
{
    const pt_model_config *config = &plan->config->model;
    const pt_block *blocks = plan->model.blocks;
    if (blocks[block].type->module & config->recomputed_modules)
        return block;
    if (config->recompute_method == PT_NO_RECOMPUTE || !blocks[block].type->module)
        return -1;
    /* As in Megatron, only the uniform method covers multi-token prediction, a depth at a time. */
    if (blocks[block].depth) {
        while (blocks[block - 1].type->module)
            block--;
        return config->recompute_method == PT_UNIFORM_RECOMPUTE ? block : -1;
    }
    int64_t layer = blocks[block].layer, n_layers = config->recompute_num_layers;
    int64_t into_chunk = layer - pt_max(blocks[plan->chunk_starts[chunk]].layer, 0);
    if (config->recompute_method == PT_UNIFORM_RECOMPUTE)
        layer -= into_chunk % n_layers;
    else if (into_chunk >= n_layers)
        return -1;
    while (blocks[block - 1].layer >= layer)
        block--;
    return block;
}

static void add_forward(builder *b, const pt_task *task, int first, int end, bool repeats)
{
    const pt_model *model = &b->plan->model;
    for (int block = first; block < end; block++)
        if (pt_objective_runs_forward(model->objective, &model->blocks[block], b->training))
            add_step(b,
                     (pt_step){.block = block, .microbatch = task->microbatch, .repeats = repeats});
}

static void add_passes(builder *b, const pt_task *task)
{
    const pt_plan *plan = b->plan;
    int first = plan->chunk_starts[task->chunk], end = plan->chunk_starts[task->chunk + 1];
    if (!task->backward) {
        add_forward(b, task, first, end, false);
        return;
    }
    first = (int)pt_max(first, plan->model.first_trained);
    for (int block = end - 1, restored = end; block >= first; block--) {
        int from = block < restored ? recomputed_from(plan, task->chunk, block) : -1;
        if (from >= 0) {
            add_forward(b, task, from, block + 1, true);
            restored = from;
        }
        add_step(b, (pt_step){.backward = true, .block = block, .microbatch = task->microbatch});
    }
}

typedef struct {
    int64_t time;
    pt_step step;
    const pt_task *task; /* NULL unless the event is a task's passes. */
} event;

typedef struct {
    event *events;
    int count;
} agenda;

static int compare_events(const void *a, const void *b)
{
    const event *x = a, *y = b;
    const int64_t keys[][2] = {{x->time, y->time},
                               {x->step.kind, y->step.kind},
                               {x->step.chunk, y->step.chunk},
                               {x->step.peer, y->step.peer},
                               {x->step.sends, y->step.sends}};
    for (int i = 0; i < PT_LENGTH(keys); i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

/* Adds this stage's end of the message that follows a task of any stage, if it has one. */
static void add_message(builder *b, agenda *a, int stage, const pt_task *task)
{
    int n_stages = b->plan->mesh.size[PT_PP], next = task->chunk + (task->backward ? -1 : 1);
    int from = task->chunk % n_stages, to = next % n_stages;
    if (next < 0 || next == b->plan->n_chunks || from == to || (stage != from && stage != to))
        return;
    if (task->backward && b->plan->chunk_starts[task->chunk] <= b->plan->model.first_trained)
        return;
    pt_step message = {.kind = PT_MESSAGE_STEP,
                       .backward = task->backward,
                       .block = b->plan->chunk_starts[pt_max(task->chunk, next)],
                       .microbatch = task->microbatch,
                       .peer = stage == from ? to : from,
                       .sends = stage == from};
    *PT_PUSH(b->arena, a->events, a->count) = (event){.time = task->end, .step = message};
}

/* Under align_param_gather, all stages all-gather the parameters of a round of chunks at once, when
 * the first stage begins the round before. */
static void add_param_gathers(builder *b, agenda *a, int stage, const pt_timetable *timetable)
{
    int n_stages = b->plan->mesh.size[PT_PP];
    const pt_task *task = timetable->of_stage[0];
    for (int chunk = stage; chunk < b->plan->n_chunks; chunk += n_stages) {
        while (task->chunk < chunk - stage - n_stages)
            task++;
        *PT_PUSH(b->arena, a->events, a->count) =
            (event){.time = task->start, .step = {.kind = PT_PARAM_GATHER_STEP, .chunk = chunk}};
    }
}

pt_schedule pt_plan_schedule(pt_arena *arena, const pt_stage *stage, const pt_timetable *timetable)
{
    builder b = {.arena = arena, .plan = stage->plan};
    agenda a = {0};
    const pt_task *own = timetable->of_stage[stage->index];
    for (const pt_task *task = own; task < own + timetable->n_tasks; task++)
        *PT_PUSH(arena, a.events, a.count) =
            (event){.time = task->end, .step = {.kind = PT_PASS_STEP}, .task = task};
    for (int other = 0; other < b.plan->mesh.size[PT_PP]; other++)
        for (int i = 0; i < timetable->n_tasks; i++)
            add_message(&b, &a, stage->index, &timetable->of_stage[other][i]);
    if (b.plan->config->ddp.align_param_gather)
        add_param_gathers(&b, &a, stage->index, timetable);
    assert(a.events);
    qsort(a.events, a.count, sizeof *a.events, compare_events);

    b.training = own[timetable->n_tasks - 1].backward;
    for (event *e = a.events; e < a.events + a.count; e++) {
        e->step.joins = e > a.events && e[-1].step.kind == PT_MESSAGE_STEP && e[-1].time == e->time;
        if (e->task)
            add_passes(&b, e->task);
        else
            add_step(&b, e->step);
    }
    return b.schedule;
}
