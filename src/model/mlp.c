/* The feed-forward sublayer, plain or gated. */
#include "model/blocks.h"
#include "model/layers.h"

enum { NORM, FC1, FC2 };

static void declare(pt_declaration *d)
{
    const pt_model_config *config = &d->config->model;
    int64_t hidden = config->hidden_size, ffn = config->ffn_hidden_size;
    pt_linear_shape fc1 = {hidden,
                           {ffn, config->gated_linear_unit ? ffn : 0},
                           config->init_method_std,
                           config->mlp_bias,
                           .cut = PT_CUT_ROWS};
    pt_linear_shape fc2 = {
        ffn, {hidden}, pt_declare_residual_std(config), config->mlp_bias, .cut = PT_CUT_COLUMNS};
    d->params[NORM] = pt_declare_norm(d, "pre_mlp_layernorm", hidden, false);
    d->params[FC1] = pt_declare_linear(d, "mlp.linear_fc1", fc1);
    d->params[FC2] = pt_declare_linear(d, "mlp.linear_fc2", fc2);
}

typedef struct {
    pt_norm norm;
    pt_activation_op activation;
} saved_state;

static saved_state lay_out(pt_frame *frame)
{
    saved_state s = {.norm = pt_norm_of_input(frame, &frame->params[NORM])};
    s.activation.x = pt_frame_save(frame, frame->params[FC1].weight.rows);
    s.activation.y = pt_frame_save(frame, frame->params[FC2].weight.cols);
    s.activation.function = frame->config->model.activation_func;
    s.activation.gated = frame->config->model.gated_linear_unit;
    return s;
}

static void forward(pt_frame *frame)
{
    saved_state s = lay_out(frame);
    pt_sublayer_enter(frame, &s.norm, &frame->params[FC1], s.activation.x);
    pt_frame_launch(frame, (pt_op){PT_OP_ACTIVATION, .activation = s.activation});
    pt_sublayer_leave(frame, &frame->params[FC2], s.activation.y);
}

static void backward(pt_frame *frame)
{
    saved_state s = lay_out(frame);
    s.activation.dy = pt_sublayer_leave_backward(frame, &frame->params[FC2], s.activation.y);
    s.activation.dx = s.activation.x;
    pt_frame_launch(frame, (pt_op){PT_OP_ACTIVATION_BACKWARD, .activation = s.activation});
    pt_sublayer_enter_backward(frame, &s.norm, &frame->params[FC1], s.activation.dx);
}

const pt_block_type pt_mlp_block = {
    .declare = declare, .forward = forward, .backward = backward, .module = PT_MLP_MODULE};
