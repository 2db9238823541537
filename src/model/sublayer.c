#include "model/sublayer.h"

#include "base/count.h"
#include "model/residual.h"

pt_norm pt_norm_of_input(pt_frame *frame, const pt_param *param)
{
    pt_matrix x = frame->input;
    pt_matrix y = pt_frame_take(frame, pt_frame_region(frame, PT_NORM_MODULE), x.rows, x.cols);
    return pt_norm_of(frame, param, y, x);
}

void pt_norm_of_input_backward(pt_frame *frame, const pt_norm *norm, pt_matrix dy, bool add)
{
    /* Ranks that hold the same tokens compute the same gradient, which must enter the sum only
     * once. */
    pt_param param = *norm->param;
    if (frame->groups->mesh->size[PT_TP] > 1 && dy.rows == frame->n_tokens) {
        int64_t width = pt_round_up(dy.cols, PT_UNIT_ALIGNMENT);
        pt_matrix ignored =
            pt_matrix_of(pt_region_floats(&frame->scratch, 2 * width), PT_F32, 2, width);
        if (!pt_residual_leads(frame)) {
            /* Stale bytes may be NaN, which a check of the device would take for a fault. */
            pt_frame_launch(frame, (pt_op){PT_OP_FILL, .fill = {.out = ignored}});
            param.dweight.data = ignored.data;
            param.dbias.data = param.dbias.rows ? pt_matrix_rows(ignored, 1, 1).data : NULL;
        }
    }
    pt_norm own = *norm;
    own.param = &param;
    pt_norm_backward(frame, &own, frame->gradient, dy, add);
}

pt_matrix pt_sublayer_restore_norm(pt_frame *frame, const pt_norm *norm)
{
    if (pt_frame_recomputes(frame, PT_NORM_MODULE))
        pt_norm_forward(frame, norm);
    return pt_frame_take(frame, &frame->scratch, norm->y.rows, norm->y.cols);
}

void pt_fan_out(pt_frame *frame, const pt_param *first, pt_matrix y, pt_matrix x)
{
    pt_linear_forward(frame, first, y, pt_residual_all_gather(frame, x));
}

void pt_fan_out_backward(pt_frame *frame, const pt_param *first, pt_matrix dx, pt_matrix x,
                         pt_matrix dy)
{
    pt_matrix term = pt_residual_term(frame, dx);
    pt_linear_backward(frame, first, term, pt_residual_all_gather(frame, x), dy);
    pt_residual_sum(frame, dx, term);
}

void pt_sublayer_enter(pt_frame *frame, const pt_norm *norm, const pt_param *first, pt_matrix y)
{
    pt_norm_forward(frame, norm);
    pt_fan_out(frame, first, y, norm->y);
}

void pt_sublayer_enter_backward(pt_frame *frame, const pt_norm *norm, const pt_param *first,
                                pt_matrix dy)
{
    pt_matrix dnormed = pt_sublayer_restore_norm(frame, norm);
    pt_fan_out_backward(frame, first, dnormed, norm->y, dy);
    /* This adds, because the residual connection's gradient is already there. */
    pt_norm_of_input_backward(frame, norm, dnormed, true);
}

static pt_param with_bias_once(const pt_frame *frame, const pt_param *last)
{
    pt_param own = *last;
    if (!pt_residual_leads(frame))
        own.bias = own.dbias = (pt_matrix){0};
    return own;
}

void pt_fan_in(pt_frame *frame, const pt_param *last, pt_matrix y, pt_matrix x)
{
    pt_param own = with_bias_once(frame, last);
    pt_matrix term = pt_residual_term(frame, y);
    pt_linear_forward(frame, &own, term, x);
    pt_residual_sum(frame, y, term);
}

void pt_fan_in_backward(pt_frame *frame, const pt_param *last, pt_matrix dx, pt_matrix x,
                        pt_matrix dy)
{
    pt_param own = with_bias_once(frame, last);
    pt_linear_backward(frame, &own, dx, x, pt_residual_all_gather(frame, dy));
}

static pt_mask hidden_mask(const pt_frame *frame)
{
    return pt_frame_mask(frame, "hidden_dropout", frame->config->model.hidden_dropout);
}

void pt_sublayer_finish(pt_frame *frame)
{
    pt_residual_drop(frame, hidden_mask(frame), frame->output, frame->output, frame->input);
}

pt_matrix pt_sublayer_finish_backward(pt_frame *frame)
{
    pt_mask mask = hidden_mask(frame);
    if (mask.rate == 0)
        return frame->gradient;
    pt_matrix dy =
        pt_frame_take(frame, &frame->scratch, frame->gradient.rows, frame->gradient.cols);
    pt_residual_drop(frame, mask, dy, frame->gradient, (pt_matrix){0});
    return dy;
}

void pt_sublayer_leave(pt_frame *frame, const pt_param *last, pt_matrix x)
{
    if (!frame->output.rows)
        return;
    if (hidden_mask(frame).rate == 0 && frame->groups->mesh->size[PT_TP] == 1) {
        pt_linear_forward_adding(frame, last, frame->output, x, frame->input);
        return;
    }
    pt_fan_in(frame, last, frame->output, x);
    pt_sublayer_finish(frame);
}

pt_matrix pt_sublayer_leave_backward(pt_frame *frame, const pt_param *last, pt_matrix x)
{
    pt_matrix dx = pt_frame_scratch(frame, x.cols);
    int64_t used = frame->scratch.used;
    pt_fan_in_backward(frame, last, dx, x, pt_sublayer_finish_backward(frame));
    frame->scratch.used = used;
    return dx;
}
