#include "model/layers.h"

#include "model/residual.h"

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
    int64_t n_runs = x.rows * (x.cols / param->weight.cols);
    return (pt_norm){param, y, x, pt_region_floats(&frame->saved, 2 * n_runs)};
}

pt_norm pt_norm_of_input(pt_frame *frame, const pt_param *param)
{
    pt_matrix x = frame->input;
    pt_matrix y = pt_frame_take(frame, pt_frame_region(frame, PT_NORM_MODULE), x.rows, x.cols);
    return pt_norm_of(frame, param, y, x);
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

void pt_norm_of_input_backward(pt_frame *frame, const pt_norm *norm, pt_matrix dy, bool add)
{
    /* Ranks that hold the same tokens find the same gradient, which may enter the sum once. */
    pt_param param = *norm->param;
    if (frame->groups->mesh->size[PT_TP] > 1 && dy.rows == frame->n_tokens) {
        void *ignored_gain = pt_region_floats(&frame->scratch, dy.cols);
        void *ignored_bias = pt_region_floats(&frame->scratch, dy.cols);
        if (!pt_residual_leads(frame)) {
            param.dweight.data = ignored_gain;
            param.dbias.data = param.dbias.rows ? ignored_bias : NULL;
        }
    }
    norm_backward(frame, &(pt_norm){&param, norm->y, norm->x, norm->stats}, frame->gradient, dy,
                  add);
}

void pt_sublayer_enter(pt_frame *frame, const pt_norm *norm, const pt_param *first, pt_matrix y)
{
    pt_norm_forward(frame, norm);
    pt_linear_forward(frame, first, y, pt_residual_spread(frame, norm->y));
}

void pt_sublayer_enter_backward(pt_frame *frame, const pt_norm *norm, const pt_param *first,
                                pt_matrix dy)
{
    if (pt_frame_recomputes(frame, PT_NORM_MODULE))
        pt_norm_forward(frame, norm);
    pt_matrix dnormed = pt_frame_take(frame, &frame->scratch, norm->y.rows, norm->y.cols);
    pt_matrix term = pt_residual_term(frame, dnormed);
    pt_linear_backward(frame, first, term, pt_residual_spread(frame, norm->y), dy);
    pt_residual_sum(frame, dnormed, term);
    /* Added, because the gradient of the residual connection is already there. */
    pt_norm_of_input_backward(frame, norm, dnormed, true);
}

static pt_mask hidden_mask(const pt_frame *frame)
{
    return pt_frame_mask(frame, "hidden_dropout", frame->config->model.hidden_dropout);
}

static pt_param with_bias_once(const pt_frame *frame, const pt_param *last)
{
    return pt_residual_leads(frame) ? *last
                                    : (pt_param){.weight = last->weight, .dweight = last->dweight};
}

void pt_sublayer_leave(pt_frame *frame, const pt_param *last, pt_matrix x)
{
    if (!frame->output.rows)
        return;
    pt_mask mask = hidden_mask(frame);
    if (mask.rate == 0 && frame->groups->mesh->size[PT_TP] == 1) {
        linear(frame, last, frame->output, x, frame->input);
        return;
    }
    pt_param own = with_bias_once(frame, last);
    pt_matrix term = pt_residual_term(frame, frame->output);
    pt_linear_forward(frame, &own, term, x);
    pt_residual_sum(frame, frame->output, term);
    pt_residual_drop(frame, mask, frame->output, frame->output, frame->input);
}

pt_matrix pt_sublayer_leave_backward(pt_frame *frame, const pt_param *last, pt_matrix x)
{
    pt_mask mask = hidden_mask(frame);
    pt_matrix dx = pt_frame_scratch(frame, x.cols), dy = frame->gradient;
    int64_t used = frame->scratch.used;
    if (mask.rate > 0) {
        dy = pt_frame_take(frame, &frame->scratch, dy.rows, dy.cols);
        pt_residual_drop(frame, mask, dy, frame->gradient, (pt_matrix){0});
    }
    pt_param own = with_bias_once(frame, last);
    pt_linear_backward(frame, &own, dx, x, pt_residual_spread(frame, dy));
    frame->scratch.used = used;
    return dx;
}
