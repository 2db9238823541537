#include "model/layers.h"

static void linear(pt_frame *frame, const pt_param *param, pt_matrix y, pt_matrix x,
                   pt_matrix addend)
{
    pt_matmul_op product = {y, x, param->weight, param->bias, addend, .transpose_b = true};
    pt_frame_launch(frame, (pt_op){PT_OP_MATMUL, .matmul = product});
}

void pt_linear_forward(pt_frame *frame, const pt_param *param, pt_matrix y, pt_matrix x)
{
    linear(frame, param, y, x, (pt_matrix){0});
}

void pt_linear_backward(pt_frame *frame, const pt_param *param, pt_matrix dx, pt_matrix x,
                        pt_matrix dy)
{
    pt_matmul_op to_weight = {param->dweight, dy, x, .addend = param->dweight, .transpose_a = true};
    pt_frame_launch(frame, (pt_op){PT_OP_MATMUL, .matmul = to_weight});
    if (param->dbias.rows)
        pt_frame_launch(frame, (pt_op){PT_OP_COLUMN_SUM, .column_sum = {param->dbias, dy}});
    pt_frame_launch(frame,
                    (pt_op){PT_OP_MATMUL, .matmul = {.out = dx, .a = dy, .b = param->weight}});
}

pt_norm pt_norm_of(pt_frame *frame, const pt_param *param, pt_matrix y, pt_matrix x)
{
    return (pt_norm){param, y, x, pt_frame_save_floats(frame, 2 * (x.cols / param->weight.cols))};
}

pt_norm pt_norm_of_input(pt_frame *frame, const pt_param *param)
{
    return pt_norm_of(frame, param, pt_frame_save(frame, frame->input.cols), frame->input);
}

static pt_op norm_op(const pt_frame *frame, pt_op_kind kind, const pt_norm *norm)
{
    const pt_model_config *config = &frame->config->model;
    pt_norm_op args = {
        .y = norm->y,
        .x = norm->x,
        .gain = norm->param->weight,
        .bias = norm->param->bias,
        .stats = norm->stats,
        .epsilon = (float)config->layernorm_epsilon,
        .gain_offset = config->layernorm_zero_centered_gamma,
        .centred = config->normalization == PT_LAYER_NORM,
    };
    return (pt_op){kind, .norm = args};
}

void pt_norm_forward(pt_frame *frame, const pt_norm *norm)
{
    pt_frame_launch(frame, norm_op(frame, PT_OP_NORM, norm));
}

static void norm_backward(pt_frame *frame, const pt_norm *norm, pt_matrix dx, pt_matrix dy,
                          bool add_to_dx)
{
    pt_op op = norm_op(frame, PT_OP_NORM_BACKWARD, norm);
    op.norm.dy = dy;
    op.norm.dx = dx;
    op.norm.dgain = norm->param->dweight;
    op.norm.dbias = norm->param->dbias;
    op.norm.add_to_dx = add_to_dx;
    pt_frame_launch(frame, op);
}

void pt_norm_backward(pt_frame *frame, const pt_norm *norm, pt_matrix dx, pt_matrix dy)
{
    norm_backward(frame, norm, dx, dy, false);
}

void pt_dropout_apply(pt_frame *frame, pt_mask mask, pt_matrix y, pt_matrix x, pt_matrix addend)
{
    pt_dropout_op dropout = {y, x, addend, frame->config->dataset.seq_length, mask};
    pt_frame_launch(frame, (pt_op){PT_OP_DROPOUT, .dropout = dropout});
}

void pt_sublayer_enter(pt_frame *frame, const pt_norm *norm, const pt_param *first, pt_matrix y)
{
    pt_norm_forward(frame, norm);
    pt_linear_forward(frame, first, y, norm->y);
}

void pt_sublayer_enter_backward(pt_frame *frame, const pt_norm *norm, const pt_param *first,
                                pt_matrix dy)
{
    pt_matrix dnormed = pt_frame_scratch(frame, norm->y.cols);
    pt_linear_backward(frame, first, dnormed, norm->y, dy);
    /* Added, because the gradient of the residual connection is already there. */
    norm_backward(frame, norm, frame->gradient, dnormed, true);
}

static pt_mask hidden_mask(const pt_frame *frame)
{
    return pt_frame_mask(frame, "hidden_dropout", frame->config->model.hidden_dropout);
}

void pt_sublayer_leave(pt_frame *frame, const pt_param *last, pt_matrix x)
{
    pt_mask mask = hidden_mask(frame);
    if (mask.rate == 0) {
        linear(frame, last, frame->output, x, frame->input);
        return;
    }
    pt_linear_forward(frame, last, frame->output, x);
    pt_dropout_apply(frame, mask, frame->output, frame->output, frame->input);
}

pt_matrix pt_sublayer_leave_backward(pt_frame *frame, const pt_param *last, pt_matrix x)
{
    pt_mask mask = hidden_mask(frame);
    pt_matrix dy = frame->gradient;
    if (mask.rate > 0) {
        dy = pt_frame_scratch(frame, dy.cols);
        pt_dropout_apply(frame, mask, dy, frame->gradient, (pt_matrix){0});
    }
    pt_matrix dx = pt_frame_scratch(frame, x.cols);
    pt_linear_backward(frame, last, dx, x, dy);
    return dx;
}
