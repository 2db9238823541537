#include "check/lockstep.h"

#include <assert.h>

#include "base/count.h"
#include "check/difference.h"
#include "check/echo.h"
#include "check/outputs.h"
#include "train/trainer.h"

/* The second of each finds gradients and moments that are not zero. */
enum { N_UPDATES = 2, N_MICROBATCHES = 2, MICRO_BATCH = 2 };

/* A device's own functions, but for a launch() that keeps ops for later. */
typedef struct {
    pt_device_api api;
    const pt_device_api *real;
    pt_device *device;
    pt_arena *arena;
    pt_op *ops;
    int n_ops;
    pt_trainer trainer;
} side;

typedef struct {
    side cpu, tested;
    int64_t bytes;
    void *mirror; /* The tested device's memory, on the host. */
    pt_event *copied, *cpu_done;
    pt_op_counts *compared;
} pair;

static void keep_op(pt_stream *stream, const pt_op *op)
{
    side *s = (side *)stream->device->api;
    *PT_PUSH(s->arena, s->ops, s->n_ops) = *op;
}

static void hold_ops(side *s, pt_arena *arena, pt_device *device)
{
    *s = (side){.api = *device->api, .real = device->api, .device = device, .arena = arena};
    s->api.launch = keep_op;
    device->api = &s->api;
}

static void run_op(const side *s, const pt_op *op)
{
    s->real->launch(s->device->main, op);
}

static pt_status finish(const side *s, pt_event *event, pt_error *err)
{
    s->real->record(s->device->main, event);
    return s->real->sync(s->device, event, err);
}

static void *memory_of(const side *s)
{
    return s->trainer.executor.pools[0];
}

/* Both devices start each op from the CPU's numbers, so no difference is an earlier op's. */
static pt_status compare_op(const pair *p, int index, pt_error *err)
{
    const pt_op *op = &p->cpu.ops[index];
    void *memory = memory_of(&p->tested);
    run_op(&p->tested, &p->tested.ops[index]);
    run_op(&p->tested, &(pt_op){PT_OP_TRANSFER, .transfer = {p->mirror, memory, p->bytes}});
    run_op(&p->cpu, op);
    PT_TRY(finish(&p->tested, p->copied, err));
    PT_TRY(finish(&p->cpu, p->cpu_done, err));
    PT_TRY(pt_difference_settle(op, p->mirror, memory_of(&p->cpu), p->bytes, err));
    run_op(&p->tested, &(pt_op){PT_OP_TRANSFER, .transfer = {memory, p->mirror, p->bytes}});
    p->compared->in_all++;
    p->compared->of_kind[op->kind]++;
    return PT_OK;
}

typedef pt_status stage(pt_trainer *trainer, pt_error *err);

static pt_status compare_held_ops(pair *p, pt_error *err)
{
    assert(p->cpu.n_ops == p->tested.n_ops);
    for (int i = 0; i < p->cpu.n_ops; i++) {
        pt_status status = compare_op(p, i, err);
        if (status != PT_OK)
            pt_error_context(err, "op %s is wrong", pt_outputs_op_name(p->cpu.ops[i].kind));
        PT_TRY(status);
    }
    p->cpu.ops = p->tested.ops = NULL;
    p->cpu.n_ops = p->tested.n_ops = 0;
    return PT_OK;
}

static pt_status compare_stage(pair *p, stage *queue, pt_error *err)
{
    PT_TRY(queue(&p->cpu.trainer, err));
    PT_TRY(queue(&p->tested.trainer, err));
    return compare_held_ops(p, err);
}

static pt_status collect(pt_trainer *trainer, pt_error *err)
{
    return pt_trainer_collect(trainer, &(pt_update_result){0}, err);
}

static pt_status evaluate(pt_trainer *trainer, pt_error *err)
{
    return pt_trainer_evaluate(trainer, PT_VALID, &(double){0}, err);
}

/* What only several ranks do: gradients change type for the wire, and are added on arrival. */
static pt_status cross_wire(pt_trainer *trainer, pt_error *err)
{
    (void)err;
    const pt_executor *executor = &trainer->executor;
    const pt_unit_buffers *buffers = &executor->stage->unit_buffers[0];
    pt_matrix gradients = pt_executor_piece(executor, 0, (pt_piece){buffers->gradients, 0});
    pt_matrix wire = pt_executor_piece(executor, 0, (pt_piece){buffers->master, 0});
    wire.dtype = executor->plan->config->precision.wire;
    pt_launch(executor->device->main, &(pt_op){PT_OP_COPY, .copy = {wire, gradients, false}});
    pt_launch(executor->device->main, &(pt_op){PT_OP_COPY, .copy = {gradients, wire, true}});
    return PT_OK;
}

static pt_status compare_run(pair *p, pt_arena *arena, const pt_inputs *inputs, int rank,
                             pt_error *err)
{
    pt_comm *alone = pt_echo_comm(arena, rank, inputs->plan->config->world_size);
    pt_device *cpu = p->cpu.device, *tested = p->tested.device;
    PT_TRY(tested->api->alloc(tested, PT_STAGING_MEMORY, p->bytes, &p->mirror, err));
    PT_TRY(tested->api->new_event(tested, &p->copied, err));
    PT_TRY(cpu->api->new_event(cpu, &p->cpu_done, err));
    PT_TRY(pt_trainer_open(&p->cpu.trainer, arena, inputs, cpu, alone, err));
    PT_TRY(pt_trainer_open(&p->tested.trainer, arena, inputs, tested, alone, err));
    PT_TRY(compare_held_ops(p, err));
    for (int i = 0; i < N_UPDATES; i++) {
        PT_TRY(compare_stage(p, pt_trainer_queue, err));
        PT_TRY(compare_stage(p, collect, err));
    }
    PT_TRY(compare_stage(p, evaluate, err));
    PT_TRY(compare_stage(p, cross_wire, err));
    return finish(&p->tested, p->copied, err);
}

/* One stage on mock data, split at most in two along an axis, with numbers at which every term of
 * an op shows in its result and none magnifies rounding. */
static pt_config trial_of(const pt_config *config)
{
    pt_config trial = {
        .model = config->model,
        .optimizer = config->optimizer,
        .scheduler = {.start_weight_decay = 0.5, .end_weight_decay = 0.5},
        .ddp = {.num_distributed_optimizer_instances = 1, .bucket_size = INT32_MAX},
        .dataset = {.mock = true,
                    .seq_length = config->dataset.seq_length,
                    .eod_mask_loss = true,
                    .eod_id = 3,
                    .split = {0.5, 0.5}},
        .train = {.micro_batch_size = MICRO_BATCH,
                  .global_batch_size = N_MICROBATCHES * MICRO_BATCH},
        .validation = {.eval_iters = 1, .eval_micro_batch_size = 1, .eval_global_batch_size = 1},
        .precision = config->precision,
    };
    trial.model.softmax_scale = 1 / sqrt((double)trial.model.kv_channels);
    trial.model.layernorm_epsilon = 0.1;
    trial.model.tensor_model_parallel_size = pt_min(config->model.tensor_model_parallel_size, 2);
    trial.model.context_parallel_size = pt_min(config->model.context_parallel_size, 2);
    trial.world_size =
        (int)(trial.model.tensor_model_parallel_size * trial.model.context_parallel_size);
    trial.model.pipeline_model_parallel_size = trial.model.virtual_pipeline_model_parallel_size = 1;
    trial.model.cuda_graph_impl = PT_NO_GRAPHS;
    trial.model.graphed_modules = 0;
    trial.optimizer.optimizer_cuda_graph = false;
    trial.optimizer.lr = 0.02;
    trial.optimizer.adam_eps = 1e-3;
    trial.optimizer.clip_grad = config->optimizer.clip_grad > 0 ? 0.5 : 0;
    return trial;
}

/* The usual start would hide faults: biases of 0, gains of 1, and attention spread evenly. */
static void enliven(const pt_model *model)
{
    for (pt_tensor *t = model->tensors; t < model->tensors + model->n_tensors; t++)
        t->init_std = t->rows == 1 ? 0.25f : 1 / sqrtf((float)t->cols);
}

static pt_status compare_rank(pt_device *device, pt_cpu_options reference, const pt_config *trial,
                              int rank, pt_op_counts *compared, pt_error *err)
{
    pt_device *cpu = NULL;
    PT_TRY(pt_cpu_open(&cpu, reference, err));
    pt_arena arena = {0};
    const pt_plan *plan = pt_plan_build(&arena, trial);
    enliven(&plan->model);

    pair p = {.bytes = pt_stage_bytes(plan->stages), .compared = compared};
    hold_ops(&p.cpu, &arena, cpu);
    hold_ops(&p.tested, &arena, device);
    pt_inputs inputs;
    pt_status status = pt_inputs_open(&inputs, plan, err);
    if (status == PT_OK)
        status = compare_run(&p, &arena, &inputs, rank, err);
    device->api = p.tested.real;
    cpu->api = p.cpu.real;
    cpu->api->close(cpu);
    pt_inputs_close(&inputs);
    pt_arena_free(&arena);
    return status;
}

/* The first rank adds biases and positions, and the last one's words and heads start further on. */
pt_status pt_lockstep_compare(pt_device *device, pt_cpu_options reference, const pt_config *config,
                              pt_op_counts *compared, pt_error *err)
{
    pt_config trial = trial_of(config);
    PT_TRY(compare_rank(device, reference, &trial, 0, compared, err));
    return trial.world_size == 1
               ? PT_OK
               : compare_rank(device, reference, &trial, trial.world_size - 1, compared, err);
}

/* Kernels choose their paths by whether sizes are multiples of up to 16. */
static int64_t shrunk(int64_t size, int64_t enough)
{
    return pt_min(size, enough + size % 16);
}

/* Those of the layers' kinds that it has. */
static const char *shrunk_pattern(const char *pattern)
{
    if (!strchr(pattern, '*'))
        return "-";
    return strchr(pattern, '-') ? "*-" : "*";
}

pt_config pt_lockstep_shrink(const pt_config *config)
{
    pt_config small = *config;
    pt_model_config *model = &small.model;
    const char *pattern = model->hybrid_layer_pattern;
    model->hybrid_layer_pattern = pattern ? shrunk_pattern(pattern) : NULL;
    model->num_layers = pattern ? (int64_t)strlen(model->hybrid_layer_pattern) : 1;
    /* No row is so short that all of it could cancel, and leave rounding to look large. */
    model->hidden_size = shrunk(model->hidden_size + 16, 272); /* For two warps to share. */
    int64_t tp = model->tensor_model_parallel_size, cp = model->context_parallel_size;
    model->tensor_model_parallel_size = pt_min(tp, 2);
    model->context_parallel_size = pt_min(cp, 2);
    model->ffn_hidden_size = shrunk(model->ffn_hidden_size / tp + 16, 48) * pt_min(tp, 2);
    model->vocab_size = shrunk(pt_ceil_div(model->vocab_size, tp) + 16, 48) * pt_min(tp, 2);
    model->padding_token %= model->vocab_size;
    model->num_query_groups = model->num_query_groups < model->num_attention_heads ? 1 : 2;
    model->num_attention_heads = 2;
    /* Over one tile, in pieces that the tensor and context ranks can share out. */
    small.dataset.seq_length =
        pt_round_up(shrunk(small.dataset.seq_length, 80), tp * cp > 1 ? 4 : 1);
    model->max_position_embeddings = small.dataset.seq_length;
    return small;
}
