#include "model/frame.h"

#include "base/count.h"

pt_frame pt_frame_of(const pt_config *config, const pt_block *block, int64_t n_sequences,
                     bool training)
{
    int64_t n_tokens = n_sequences * config->dataset.seq_length;
    pt_matrix residual =
        pt_matrix_of(NULL, config->precision.weights, n_tokens, config->model.hidden_size);
    return (pt_frame){
        .config = config,
        .block = block,
        .training = training,
        .n_tokens = n_tokens,
        .input = residual,
        .output = residual,
        .gradient = residual,
        .loss_weight = (float)(1 / ((double)config->train.global_batch_size *
                                    (double)config->dataset.seq_length)),
    };
}

static pt_matrix view_of(const pt_tensor *tensors, int row, void *unit, pt_dtype dtype)
{
    if (row == PT_NO_TENSOR)
        return (pt_matrix){0};
    const pt_tensor *tensor = &tensors[row];
    void *data = pt_offset(unit, tensor->offset * pt_dtype_bytes(dtype));
    return pt_matrix_of(data, dtype, tensor->rows, tensor->cols);
}

void pt_frame_bind(pt_frame *frame, int param, const pt_tensor *tensors, pt_unit_memory memory)
{
    pt_param_rows rows = frame->block->params[param];
    pt_dtype weights = frame->config->precision.weights;
    pt_dtype gradients = frame->config->precision.gradients;
    frame->params[param] = (pt_param){
        .weight = view_of(tensors, rows.weight, memory.weights, weights),
        .bias = view_of(tensors, rows.bias, memory.weights, weights),
        .dweight = view_of(tensors, rows.weight, memory.gradients, gradients),
        .dbias = view_of(tensors, rows.bias, memory.gradients, gradients),
    };
}

void *pt_region_take(pt_region *region, int64_t bytes)
{
    void *data = pt_offset(region->base, region->used);
    region->used += pt_round_up(bytes, PT_BUFFER_ALIGNMENT);
    region->peak = pt_max(region->peak, region->used);
    return data;
}

static pt_matrix take_activations(const pt_frame *frame, pt_region *region, int64_t cols)
{
    pt_dtype dtype = frame->config->precision.weights;
    void *data = pt_region_take(region, frame->n_tokens * cols * pt_dtype_bytes(dtype));
    return pt_matrix_of(data, dtype, frame->n_tokens, cols);
}

pt_matrix pt_frame_save(pt_frame *frame, int64_t cols)
{
    return take_activations(frame, &frame->saved, cols);
}

pt_matrix pt_frame_scratch(pt_frame *frame, int64_t cols)
{
    return take_activations(frame, &frame->scratch, cols);
}

float *pt_frame_save_floats(pt_frame *frame, int64_t per_token)
{
    return pt_region_take(&frame->saved, frame->n_tokens * per_token * pt_dtype_bytes(PT_F32));
}

pt_mask pt_frame_mask(const pt_frame *frame, const char *site, double rate)
{
    if (!frame->training || rate == 0)
        return (pt_mask){0};
    uint64_t block_key = pt_random_named((uint64_t)frame->config->rng.seed, frame->block->name);
    return (pt_mask){(float)rate, pt_random_named(block_key, site), frame->samples};
}

void pt_frame_launch(pt_frame *frame, pt_op op)
{
    int64_t used = frame->scratch.used;
    op.workspace = pt_region_take(&frame->scratch, pt_op_workspace_bytes(&op));
    pt_launch(frame->stream, &op);
    frame->scratch.used = used;
}
