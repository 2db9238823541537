#include "check/lockstep.h"

#include <assert.h>

#include "base/count.h"
#include "check/difference.h"
#include "check/echo.h"
#include "check/trial.h"
#include "train/preference.h"
#include "train/trainer.h"

/* The second update starts from moments that are not zero. */
enum { N_UPDATES = 2 };

typedef struct pair pair;

/* One of the two devices, with its launch() and sync() intercepted. */
typedef struct {
    pt_device_api api;
    const pt_device_api *real;
    pair *pair;
    pt_device *device;
    pt_event *done;
    pt_trainer trainer;
} side;

/* What the host launches can depend on results. So the CPU first runs ahead and notes its ops, and
 * then goes back and repeats each as the tested device launches it. */
struct pair {
    side cpu, tested;
    pt_arena *arena;
    pt_inputs inputs;
    pt_comm *comm;
    int64_t bytes;
    void *before; /* The CPU's memory before it ran ahead. */
    void *mirror; /* The tested device's memory, on the host. */
    pt_op *ops;
    int n_ops, n_repeated;
    pt_op_counts *compared;
    pt_status status;
    pt_error difference;
};

static void run_op(const side *s, const pt_op *op)
{
    s->real->launch(s->device->main, op);
}

static pt_status finish(const side *s, pt_error *err)
{
    s->real->record(s->device->main, s->done);
    return s->real->sync(s->device, s->done, err);
}

static void *memory_of(const side *s)
{
    return s->trainer.executor.pools[0];
}

static void run_ahead(pt_stream *stream, const pt_op *op)
{
    pair *p = ((const side *)stream->device->api)->pair;
    pt_op noted = *op;
    /* The host may have reused its own memory by the time that the op is repeated. */
    if (op->kind == PT_OP_TRANSFER && op->transfer.bytes > 0 &&
        (uintptr_t)op->transfer.from - (uintptr_t)memory_of(&p->cpu) >= (uintptr_t)p->bytes)
        noted.transfer.from = memcpy(PT_NEW(p->arena, char, op->transfer.bytes), op->transfer.from,
                                     (size_t)op->transfer.bytes);
    /* The tolerances allow for one side's rounding. */
    if (op->kind == PT_OP_ATTENTION || op->kind == PT_OP_ATTENTION_BACKWARD)
        noted.attention.may_round = false;
    *PT_PUSH(p->arena, p->ops, p->n_ops) = noted;
    run_op(&p->cpu, &noted);
}

/* Both devices start each op from the CPU's numbers, so no difference is an earlier op's. */
static pt_status compare_op(pair *p, const pt_op *tested, pt_error *err)
{
    assert(p->n_repeated < p->n_ops);
    pt_op *op = &p->ops[p->n_repeated++];
    if (op->kind == PT_OP_GROUPED)
        op->grouped.ends = tested->grouped.ends; /* The CPU's have been overwritten. */
    void *memory = memory_of(&p->tested);
    run_op(&p->tested, tested);
    run_op(&p->tested, &(pt_op){PT_OP_TRANSFER,
                                .transfer = {.to = p->mirror, .from = memory, .bytes = p->bytes}});
    run_op(&p->cpu, op);
    PT_TRY(finish(&p->tested, err));
    PT_TRY(finish(&p->cpu, err));
    PT_TRY(pt_difference_settle(op, p->mirror, memory_of(&p->cpu), p->bytes, err));
    run_op(&p->tested, &(pt_op){PT_OP_TRANSFER,
                                .transfer = {.to = memory, .from = p->mirror, .bytes = p->bytes}});
    p->compared->in_all++;
    p->compared->of_kind[op->kind]++;
    return PT_OK;
}

static void run_beside(pt_stream *stream, const pt_op *op)
{
    pair *p = ((const side *)stream->device->api)->pair;
    if (p->status != PT_OK)
        return;
    p->status = compare_op(p, op, &p->difference);
    if (p->status != PT_OK)
        pt_error_context(&p->difference, "op %s is wrong", pt_op_name(op->kind));
}

/* After a difference no op runs, so the host must not trust what it reads. */
static pt_status sync_beside(pt_device *device, pt_event *event, pt_error *err)
{
    const side *s = (const side *)device->api;
    if (s->pair->status == PT_OK)
        return s->real->sync(device, event, err);
    *err = s->pair->difference;
    return s->pair->status;
}

static void take_over(side *s, pair *p, pt_device *device,
                      void (*launch)(pt_stream *, const pt_op *))
{
    *s = (side){.api = *device->api, .real = device->api, .pair = p, .device = device};
    s->api.launch = launch;
    device->api = &s->api;
}

typedef pt_status stage(side *s, pt_error *err);

static pt_status compare_stage(pair *p, stage *queue, pt_error *err)
{
    p->ops = NULL;
    p->n_ops = p->n_repeated = 0;
    PT_TRY(queue(&p->cpu, err));
    memcpy(memory_of(&p->cpu), p->before, (size_t)p->bytes);
    pt_status status = queue(&p->tested, err);
    memcpy(p->before, memory_of(&p->cpu), (size_t)p->bytes);
    if (p->status == PT_OK)
        return status;
    *err = p->difference;
    return p->status;
}

static pt_status start(side *s, pt_error *err)
{
    pair *p = s->pair;
    PT_TRY(s->real->new_event(s->device, &s->done, err));
    return pt_trainer_open(&s->trainer, p->arena, &p->inputs, s->device, p->comm, err);
}

static pt_status score_reference(side *s, pt_error *err)
{
    return pt_preference_score_reference(&s->trainer, &(pt_evaluation){0}, err);
}

static pt_status update(side *s, pt_error *err)
{
    PT_TRY(pt_trainer_queue(&s->trainer, err));
    return pt_trainer_collect(&s->trainer, &(pt_update_result){0}, err);
}

static pt_status evaluate(side *s, pt_error *err)
{
    return pt_trainer_evaluate(&s->trainer, PT_VALID, &(pt_evaluation){0}, err);
}

/* Launches ops that otherwise need several ranks: gradients are cast to the communication type, and
 * added on arrival. */
static pt_status cast_and_add(side *s, pt_error *err)
{
    (void)err;
    const pt_executor *executor = &s->trainer.executor;
    const pt_stage *planned = executor->stage;
    int unit = 0;
    while (planned->units[unit].role != PT_TRAINED)
        unit++;
    pt_matrix gradients = pt_executor_gradient(executor, unit);
    int64_t count = pt_min(gradients.cols, planned->buffers[planned->start_up].bytes / 4) / 2;
    pt_matrix terms = pt_matrix_of(pt_executor_buffer(executor, planned->start_up),
                                   executor->plan->config->precision.wire, 2, count);
    pt_matrix both = pt_matrix_of(gradients.data, gradients.dtype, 2, count);
    pt_stream *main = executor->device->main;
    pt_launch(main, &(pt_op){PT_OP_COPY, .copy = {.to = terms, .from = both}});
    pt_launch(main, &(pt_op){PT_OP_COPY, .copy = {.to = both, .from = terms, .add = true}});
    pt_launch(main, &(pt_op){PT_OP_SUM_ROWS, .sum_rows = {.out = pt_matrix_rows(both, 0, 1),
                                                          .terms = terms,
                                                          .add = true}});
    return PT_OK;
}

static pt_status compare_run(pair *p, pt_error *err)
{
    pt_device *tested = p->tested.device;
    PT_TRY(tested->api->alloc(tested, PT_STAGING_MEMORY, p->bytes, &p->mirror, err));
    PT_TRY(compare_stage(p, start, err));
    PT_TRY(compare_stage(p, score_reference, err));
    for (int i = 0; i < N_UPDATES; i++)
        PT_TRY(compare_stage(p, update, err));
    PT_TRY(compare_stage(p, evaluate, err));
    PT_TRY(compare_stage(p, cast_and_add, err));
    return finish(&p->tested, err);
}

/* The usual initialisation would hide faults, with its biases of 0, gains of 1 and uniform
 * attention. */
static void randomise_init(const pt_model *model)
{
    for (pt_tensor *t = model->tensors; t < model->tensors + model->n_tensors; t++)
        t->init_std = t->decay_mult == 0 || t->rows == 1 ? 0.25f : 1 / sqrtf((float)t->cols);
}

static pt_status compare_rank(pt_device *device, pt_cpu_options reference, const pt_config *trial,
                              int rank, pt_op_counts *compared, pt_error *err)
{
    pt_device *cpu = NULL;
    PT_TRY(pt_cpu_open(&cpu, reference, err));
    /* Packed microbatches must be padded alike on both. */
    cpu->host_addressable = device->host_addressable;
    pt_arena arena = {0};
    const pt_plan *plan = pt_plan_build(&arena, trial);
    randomise_init(&plan->model);

    pair p = {.arena = &arena,
              .comm = pt_echo_comm(&arena, rank, trial->world_size),
              .bytes = pt_stage_bytes(plan->stages),
              .compared = compared};
    p.before = pt_arena_alloc(&arena, (size_t)p.bytes, 1);
    take_over(&p.cpu, &p, cpu, run_ahead);
    take_over(&p.tested, &p, device, run_beside);
    p.tested.api.sync = sync_beside;
    pt_status status = pt_inputs_open(&p.inputs, plan, err);
    if (status == PT_OK)
        status = compare_run(&p, err);
    device->api = p.tested.real;
    cpu->api = p.cpu.real;
    cpu->api->close(cpu);
    pt_inputs_close(&p.inputs);
    pt_arena_free(&arena);
    return status;
}

/* Two ranks cover all cases: only the first adds biases and positions, and the last has offsets
 * into the vocabulary and the heads. */
pt_status pt_lockstep_compare(pt_device *device, pt_cpu_options reference, const pt_config *config,
                              pt_op_counts *compared, pt_error *err)
{
    pt_config trial = pt_trial_of(config);
    PT_TRY(compare_rank(device, reference, &trial, 0, compared, err));
    return trial.world_size == 1
               ? PT_OK
               : compare_rank(device, reference, &trial, trial.world_size - 1, compared, err);
}
