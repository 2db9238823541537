#include "train/executor.h"

#include "base/count.h"
#include "optim/update.h"

static int count_events(const pt_plan *plan)
{
    return (int)pt_max(plan->update.n_events, plan->evaluation.n_events);
}

pt_status pt_executor_open(pt_executor *executor, pt_arena *arena, const pt_plan *plan,
                           pt_device *device, pt_comm *comm, pt_error *err)
{
    const pt_device_api *api = device->api;
    *executor = (pt_executor){.plan = plan, .device = device, .rank = comm->rank};
    PT_TRY(pt_groups_open(&executor->groups, comm, &plan->mesh, err));

    void *memory = NULL;
    PT_TRY(api->alloc(device, PT_DEVICE_MEMORY, pt_plan_bytes(plan), &memory, err));
    for (pt_pool pool = 0; pool < PT_POOL_COUNT; pool++) {
        executor->pools[pool] = memory;
        memory = pt_offset(memory, plan->pool_bytes[pool]);
    }

    if (!count_events(plan))
        return PT_OK;
    PT_TRY(api->new_stream(device, &executor->side, err));
    PT_TRY(api->new_event(device, &executor->fork, err));
    executor->signals = PT_NEW(arena, pt_event *, count_events(plan));
    for (int i = 0; i < count_events(plan); i++)
        PT_TRY(api->new_event(device, &executor->signals[i], err));
    return PT_OK;
}

void *pt_executor_buffer(const pt_executor *executor, int buffer)
{
    const pt_buffer *planned = &executor->plan->buffers[buffer];
    return buffer == PT_NO_BUFFER ? NULL
                                  : pt_offset(executor->pools[planned->pool], planned->offset);
}

pt_range pt_executor_shard(const pt_executor *executor, int unit, pt_axes sharded)
{
    pt_range whole = {0, executor->plan->units[unit].count};
    return pt_shard_of(&executor->plan->mesh, executor->rank, whole, sharded);
}

pt_matrix pt_executor_piece(const pt_executor *executor, int unit, pt_piece piece)
{
    if (piece.buffer == PT_NO_BUFFER)
        return (pt_matrix){0};
    const pt_buffer *buffer = &executor->plan->buffers[piece.buffer];
    pt_range held = pt_executor_shard(executor, unit, buffer->sharded);
    pt_range wanted = pt_executor_shard(executor, unit, piece.sharded);
    pt_matrix row =
        pt_matrix_of(pt_executor_buffer(executor, piece.buffer), buffer->dtype, 1, held.count);
    return pt_matrix_cols(row, wanted.first - held.first, wanted.count);
}

static pt_step_state *step_state(const pt_executor *executor)
{
    return pt_executor_buffer(executor, executor->plan->step_state);
}

static void bind_microbatch(const pt_executor *executor, const pt_action_list *list, int microbatch,
                            pt_frame *frame)
{
    const void *feed = pt_executor_buffer(executor, executor->plan->feed);
    pt_feed_layout layout = pt_plan_feed(executor->plan, list);
    const int64_t *samples = pt_offset(feed, layout.samples);
    const int32_t *tokens = pt_offset(feed, layout.tokens),
                  *labels = pt_offset(feed, layout.labels);
    frame->samples = samples + microbatch * list->micro_batch_size;
    frame->tokens = tokens + microbatch * frame->n_tokens;
    frame->labels = labels + microbatch * frame->n_tokens;
}

static void run_pass(const pt_executor *executor, const pt_action_list *list,
                     const pt_action *action)
{
    const pt_plan *plan = executor->plan;
    const pt_pass_action *pass = &action->pass;
    const pt_block *block = &plan->model.blocks[pass->block];

    pt_frame frame = pt_frame_of(plan->config, block, list->micro_batch_size, list->training);
    frame.stream = executor->device->main;
    frame.input.data = pt_executor_buffer(executor, pass->input);
    frame.output.data = pt_executor_buffer(executor, pass->output);
    frame.gradient.data = pt_executor_buffer(executor, pass->gradient);
    frame.saved.base = pt_executor_buffer(executor, pass->saved);
    frame.scratch.base = pt_executor_buffer(executor, pass->scratch);
    frame.rope_table = pt_executor_buffer(executor, plan->rope_table);
    frame.loss_sum = &step_state(executor)->totals.loss;
    bind_microbatch(executor, list, pass->microbatch, &frame);
    for (int param = 0; param < PT_BLOCK_MAX_PARAMS; param++) {
        int slot = plan->block_units[pass->block].of_param[param];
        pt_unit_memory memory = {pt_executor_buffer(executor, pass->weights[slot]),
                                 pt_executor_buffer(executor, pass->gradients[slot])};
        pt_frame_bind(&frame, param, plan->model.tensors, memory);
    }
    (action->kind == PT_FORWARD ? block->type->forward : block->type->backward)(&frame);
}

/* Ranks that hold the same piece each take a part of it, so every element counts once. */
static void add_squares(const pt_executor *executor, const pt_move_action *move)
{
    pt_matrix held = pt_executor_piece(executor, move->unit, move->from);
    pt_range part = pt_shard_of(&executor->plan->mesh, executor->rank, (pt_range){0, held.cols},
                                PT_DATA_AXES & ~move->from.sharded);
    pt_sum_squares_op squares = {pt_matrix_cols(held, part.first, part.count),
                                 &step_state(executor)->totals.grad_squares};
    pt_launch(executor->device->main, &(pt_op){PT_OP_SUM_SQUARES, .sum_squares = squares});
}

static void update(const pt_executor *executor, const pt_move_action *move)
{
    const pt_plan *plan = executor->plan;
    const pt_unit_buffers *buffers = &plan->unit_buffers[move->unit];
    pt_axes owned = move->to.sharded;
    pt_optimizer_shard shard = {
        .range = pt_executor_shard(executor, move->unit, owned),
        .master = pt_executor_piece(executor, move->unit, (pt_piece){buffers->master, owned}),
        .grad = pt_executor_piece(executor, move->unit, move->from),
        .m = pt_executor_piece(executor, move->unit, (pt_piece){buffers->m, owned}),
        .v = pt_executor_piece(executor, move->unit, (pt_piece){buffers->v, owned}),
    };
    if (buffers->master != buffers->weights)
        shard.weight = pt_executor_piece(executor, move->unit, move->to);
    pt_update_unit(executor->device->main, &plan->config->optimizer, step_state(executor),
                   plan->model.tensors, &plan->units[move->unit], &shard);
}

static void run_move(const pt_executor *executor, pt_stream *stream, const pt_action *action)
{
    const pt_move_action *move = &action->move;
    pt_matrix to = pt_executor_piece(executor, move->unit, move->to);
    pt_matrix from = pt_executor_piece(executor, move->unit, move->from);
    if (action->kind == PT_ZERO)
        pt_launch(stream, &(pt_op){PT_OP_FILL, .fill = {.out = to}});
    else if (action->kind == PT_COPY || action->kind == PT_ADD)
        pt_launch(stream, &(pt_op){PT_OP_COPY, .copy = {to, from, action->kind == PT_ADD}});
    else
        pt_groups_redistribute(&executor->groups, PT_AXIS(move->axis), stream, to, from,
                               executor->plan->units[move->unit].name);
}

static pt_matrix totals_as(const pt_executor *executor, pt_dtype dtype)
{
    return pt_matrix_of(&step_state(executor)->totals, dtype, 1,
                        (int64_t)sizeof(pt_totals) / pt_dtype_bytes(dtype));
}

static void decide(const pt_executor *executor)
{
    pt_decide_op args = {step_state(executor), pt_executor_buffer(executor, executor->plan->feed),
                         executor->plan->config->optimizer.clip_grad};
    pt_launch(executor->device->main, &(pt_op){PT_OP_DECIDE, .decide = args});
}

static void run_action(const pt_executor *executor, const pt_action_list *list, pt_stream *stream,
                       const pt_action *action)
{
    switch (action->kind) {
    case PT_FORWARD:
    case PT_BACKWARD: run_pass(executor, list, action); break;
    case PT_GATHER:
    case PT_REDUCE:
    case PT_ZERO:
    case PT_COPY:
    case PT_ADD: run_move(executor, stream, action); break;
    case PT_RELEASE: break;
    case PT_NORM: add_squares(executor, &action->move); break;
    case PT_UPDATE: update(executor, &action->move); break;
    case PT_CLEAR_TOTALS:
        /* Zero has the same bits in every type, and fill takes no fp64. */
        pt_launch(stream, &(pt_op){PT_OP_FILL, .fill = {.out = totals_as(executor, PT_F32)}});
        break;
    case PT_SUM_TOTALS:
        pt_groups_redistribute(&executor->groups, PT_DATA_AXES, stream, totals_as(executor, PT_F64),
                               totals_as(executor, PT_F64), "the loss and the gradient norm");
        break;
    case PT_DECIDE: decide(executor); break;
    }
}

void pt_executor_run(const pt_executor *executor, const pt_action_list *list)
{
    const pt_device_api *api = executor->device->api;
    pt_stream *main = executor->device->main;
    int n_signalled = 0, n_awaited = 0;
    pt_lane previous = PT_MAIN_LANE;

    for (int i = 0; i < list->n_actions; i++) {
        const pt_action *action = &list->actions[i];
        pt_stream *stream = action->lane == PT_SIDE_LANE ? executor->side : main;
        if (action->lane == PT_SIDE_LANE && previous == PT_MAIN_LANE) {
            api->record(main, executor->fork);
            api->wait(stream, executor->fork);
        }
        if (action->awaits)
            api->wait(stream, executor->signals[n_awaited++ % list->n_events]);
        run_action(executor, list, stream, action);
        if (action->signals)
            api->record(stream, executor->signals[n_signalled++ % list->n_events]);
        previous = action->lane;
    }
}
