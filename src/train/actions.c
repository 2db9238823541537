#include "train/actions.h"

#include <stddef.h>

#include "optim/update.h"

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

static void run_pass(const pt_executor *executor, pt_stream *stream, const pt_action_list *list,
                     const pt_action *action)
{
    const pt_plan *plan = executor->plan;
    const pt_pass_action *pass = &action->pass;
    const pt_block *block = &plan->model.blocks[pass->block];

    pt_frame frame = pt_frame_of(plan->config, block, list->micro_batch_size, list->training);
    frame.stream = stream;
    frame.input.data = pt_executor_buffer(executor, pass->input);
    frame.output.data = pt_executor_buffer(executor, pass->output);
    frame.gradient.data = pt_executor_buffer(executor, pass->gradient);
    frame.saved.base = pt_executor_buffer(executor, pass->saved);
    frame.scratch.base = pt_executor_buffer(executor, pass->scratch);
    frame.rope_table = pt_executor_buffer(executor, plan->rope_table);
    frame.loss_sum = pt_offset(step_state(executor), offsetof(pt_step_state, totals.loss));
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
static void add_squares(const pt_executor *executor, pt_stream *stream, const pt_move_action *move)
{
    pt_matrix held = pt_executor_piece(executor, move->unit, move->from);
    pt_range part = pt_shard_of(&executor->plan->mesh, executor->rank, (pt_range){0, held.cols},
                                PT_DATA_AXES & ~move->from.sharded);
    pt_sum_squares_op squares = {pt_matrix_cols(held, part.first, part.count),
                                 &step_state(executor)->totals.grad_squares};
    pt_launch(stream, &(pt_op){PT_OP_SUM_SQUARES, .sum_squares = squares});
}

static void update(const pt_executor *executor, pt_stream *stream, const pt_move_action *move)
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
    pt_update_unit(stream, &plan->config->optimizer, step_state(executor), plan->model.tensors,
                   &plan->units[move->unit], &shard);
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

static void decide(const pt_executor *executor, pt_stream *stream)
{
    pt_decide_op args = {step_state(executor), pt_executor_buffer(executor, executor->plan->feed),
                         executor->plan->config->optimizer.clip_grad};
    pt_launch(stream, &(pt_op){PT_OP_DECIDE, .decide = args});
}

void pt_action_queue(const pt_executor *executor, const pt_action_list *list,
                     const pt_action *action, pt_stream *stream)
{
    switch (action->kind) {
    case PT_FORWARD:
    case PT_BACKWARD: run_pass(executor, stream, list, action); break;
    case PT_GATHER:
    case PT_REDUCE:
    case PT_ZERO:
    case PT_COPY:
    case PT_ADD: run_move(executor, stream, action); break;
    case PT_RELEASE:
    case PT_JOIN: break;
    case PT_NORM: add_squares(executor, stream, &action->move); break;
    case PT_UPDATE: update(executor, stream, &action->move); break;
    case PT_CLEAR_TOTALS:
        /* Zero has the same bits in every type, and fill takes no fp64. */
        pt_launch(stream, &(pt_op){PT_OP_FILL, .fill = {.out = totals_as(executor, PT_F32)}});
        break;
    case PT_SUM_TOTALS:
        pt_groups_redistribute(&executor->groups, PT_DATA_AXES, stream, totals_as(executor, PT_F64),
                               totals_as(executor, PT_F64), "the loss and the gradient norm");
        break;
    case PT_DECIDE: decide(executor, stream); break;
    }
}
