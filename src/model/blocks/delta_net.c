/* The gated delta net sublayer. Its projection gives q, k, v, z, b and a. */
#include "model/recurrent.h"

static pt_recurrent_form form_of(const pt_model_config *config)
{
    return (pt_recurrent_form){
        .n_key_heads = config->linear_num_key_heads,
        .key_width = config->linear_key_head_dim,
        .n_value_heads = config->linear_num_value_heads,
        .value_width = config->linear_value_head_dim,
        .n_taps = config->linear_conv_kernel_dim,
        .order = {PT_SCAN_Q, PT_SCAN_K, PT_SCAN_V, PT_SCAN_GATE, PT_SCAN_BETA, PT_SCAN_DT},
        .n_inputs = 6,
        .dt_bias = {.init_mean = 1,
                    .init_draw =
                        config->linear_log_uniform_dt ? PT_TIME_STEP_DRAW : PT_NORMAL_DRAW},
        .norm_name = "out_norm",
    };
}

static void declare(pt_declaration *d)
{
    pt_recurrent_form form = form_of(&d->config->model);
    pt_recurrent_declare(d, &form);
}

static void forward(pt_frame *frame)
{
    pt_recurrent_form form = form_of(&frame->config->model);
    pt_recurrent_forward(frame, &form);
}

static void backward(pt_frame *frame)
{
    pt_recurrent_form form = form_of(&frame->config->model);
    pt_recurrent_backward(frame, &form);
}

const pt_block_type pt_delta_net_block = {
    .declare = declare, .forward = forward, .backward = backward, .module = PT_ATTENTION_MODULE};
