#include "exec/state.h"

#include "base/count.h"

static pt_matrix span_of(pt_matrix row, pt_range span)
{
    return row.rows ? pt_matrix_cols(row, span.first, span.count) : row;
}

void *pt_state_address(const pt_executor *executor, int unit, int array, int64_t element)
{
    const pt_stage *stage = executor->stage;
    const pt_unit_buffers *buffers = &stage->unit_buffers[unit];
    const pt_buffer *resident = &stage->buffers[buffers->state[array]];
    if (buffers->offloaded[array] != PT_NO_BUFFER && element >= buffers->n_resident)
        return pt_offset(pt_executor_buffer(executor, buffers->offloaded[array]),
                         pt_buffer_bytes(resident, element - buffers->n_resident));
    pt_piece piece = {.buffer = buffers->state[array],
                      .sharded = stage->units[unit].placement.optimizer};
    return pt_offset(pt_executor_piece(executor, unit, piece).data,
                     pt_buffer_bytes(resident, element));
}

pt_optimizer_rows pt_state_rows(const pt_executor *executor, const pt_state_action *part)
{
    const pt_stage *stage = executor->stage;
    const pt_unit_buffers *buffers = &stage->unit_buffers[part->unit];
    pt_piece weights = {.buffer = buffers->weights,
                        .sharded = stage->units[part->unit].placement.optimizer};
    pt_optimizer_rows rows = {
        .range = {pt_executor_shard(executor, part->unit, weights.sharded).first + part->span.first,
                  part->span.count},
        .grad = span_of(pt_executor_gradient(executor, part->unit), part->span)};
    if (buffers->state[PT_MASTER] != buffers->weights && !stage->units[part->unit].is_packed)
        rows.weight = span_of(pt_executor_piece(executor, part->unit, weights), part->span);

    for (int array = 0; array < PT_STATE_ARRAYS; array++) {
        if (buffers->state[array] == PT_NO_BUFFER)
            continue;
        const pt_buffer *buffer = &stage->buffers[buffers->state[array]];
        void *data = pt_state_address(executor, part->unit, array, part->span.first);
        if (part->window != PT_NO_BUFFER && buffers->offloaded[array] != PT_NO_BUFFER)
            data = pt_offset(pt_executor_buffer(executor, part->window),
                             pt_stage_window_offset(stage, part->unit, array, part->span.count));
        rows.state[array] =
            pt_matrix_of(data, buffer->dtype, 1, pt_buffer_values(buffer, part->span.count));
    }
    return rows;
}

pt_range pt_state_take_span(const pt_executor *executor, int unit, pt_range *left, int64_t most)
{
    int64_t n_resident = executor->stage->unit_buffers[unit].n_resident - left->first;
    pt_range span = {left->first,
                     pt_min(pt_min(left->count, most), n_resident > 0 ? n_resident : most)};
    *left = (pt_range){left->first + span.count, left->count - span.count};
    return span;
}

void pt_state_move(const pt_executor *executor, pt_stream *stream, const pt_state_action *part,
                   bool to_host)
{
    pt_optimizer_rows rows = pt_state_rows(executor, part);
    for (int array = 0; array < PT_STATE_ARRAYS; array++) {
        if (executor->stage->unit_buffers[part->unit].offloaded[array] == PT_NO_BUFFER)
            continue;
        pt_matrix window = rows.state[array];
        void *host = pt_state_address(executor, part->unit, array, part->span.first);
        pt_transfer_op transfer = {.to = to_host ? host : window.data,
                                   .from = to_host ? window.data : host,
                                   .bytes = window.cols * pt_dtype_bytes(window.dtype)};
        pt_launch(stream, &(pt_op){PT_OP_TRANSFER, .transfer = transfer});
    }
}

void pt_state_update(const pt_executor *executor, pt_stream *stream, const pt_state_action *part)
{
    const pt_config *config = executor->plan->config;
    const pt_unit *unit = &executor->stage->units[part->unit];
    const pt_step_state *state = pt_executor_step_state(executor);
    pt_optimizer_rows rows = pt_state_rows(executor, part);
    for (int i = 0; i < unit->n_slots; i++) {
        const pt_slot *slot = unit->slots[i];
        pt_range held = pt_shard_overlap(executor->groups.mesh, executor->rank, rows.range, slot);
        if (!held.count || slot->tensor->rule == PT_MUON || slot->tensor->lr_mult == 0)
            continue;
        pt_update_op update = pt_update_of(config, state, slot, &rows, held);
        pt_balance_op balance = {.bias = update.master,
                                 .load = update.grad,
                                 .rate = (float)config->model.moe.bias_update_rate,
                                 .state = state};
        pt_launch(stream, unit->role == PT_BALANCING ? &(pt_op){PT_OP_BALANCE, .balance = balance}
                                                     : &(pt_op){PT_OP_UPDATE, .update = update});
    }
}

static void launch_for_each_slot(const pt_executor *executor, pt_stream *stream, int index,
                                 pt_op_kind kind)
{
    const pt_unit *unit = &executor->stage->units[index];
    const pt_unit_buffers *buffers = &executor->stage->unit_buffers[index];
    pt_piece weights = {.buffer = buffers->weights, .sharded = unit->placement.optimizer};
    pt_range shard = pt_executor_shard(executor, index, weights.sharded);
    for (int i = 0; i < unit->n_slots; i++) {
        const pt_slot *slot = unit->slots[i];
        pt_range held = pt_shard_overlap(executor->groups.mesh, executor->rank, shard, slot);
        if (!held.count)
            continue;
        pt_part part = pt_tensor_part(slot->tensor, executor->groups.mesh, executor->rank);
        int64_t into = held.first - shard.first;
        pt_pack_op op = {
            .values = pt_matrix_of(pt_state_address(executor, index, PT_MASTER, into),
                                   unit->precision.master, 1, held.count),
            .packed = pt_offset(pt_executor_piece(executor, index, weights).data,
                                pt_buffer_bytes(&executor->stage->buffers[weights.buffer], into)),
            .amaxes = pt_offset(pt_executor_buffer(executor, buffers->amaxes),
                                slot->first_amax * (int64_t)sizeof(float)),
            .format = pt_quantised_format_of(&executor->plan->config->quantised, false),
            .rounded_to = unit->precision.weights,
            .first = held.first - slot->offset,
            .rows = part.rows / part.n_matrices,
            .cols = part.cols,
        };
        pt_launch(stream, &(pt_op){kind, .pack = op});
    }
}

void pt_state_pack(const pt_executor *executor, pt_stream *stream, int index)
{
    const pt_unit *unit = &executor->stage->units[index];
    if (unit->n_amaxes) {
        void *data = pt_executor_buffer(executor, executor->stage->unit_buffers[index].amaxes);
        pt_matrix amaxes = pt_matrix_of(data, PT_F32, 1, unit->n_amaxes);
        pt_launch(stream, &(pt_op){PT_OP_FILL, .fill = {.out = amaxes}});
        launch_for_each_slot(executor, stream, index, PT_OP_MEASURE);
        for (pt_axis axis = 0; axis < PT_AXIS_COUNT; axis++)
            if (unit->placement.optimizer & PT_AXIS(axis))
                pt_groups_keep_largest(executor->groups.along[axis], stream, amaxes, unit->name);
    }
    launch_for_each_slot(executor, stream, index, PT_OP_PACK);
}
