/* The Mamba-2 sublayer. Its projection gives z, x, B, C and dt. A group is a key head of the scan,
 * whose key is B and whose query is C. */
#include "model/recurrent.h"

static pt_recurrent_form form_of(const pt_model_config *config)
{
    return (pt_recurrent_form){
        .n_key_heads = config->mamba_num_groups,
        .key_width = config->mamba_state_dim,
        .n_value_heads = config->mamba_num_heads,
        .value_width = config->mamba_head_dim,
        .n_taps = config->mamba_conv_kernel_dim,
        .order = {PT_SCAN_GATE, PT_SCAN_V, PT_SCAN_K, PT_SCAN_Q, PT_SCAN_DT},
        .n_inputs = 5,
        .has_skip = true,
        .has_convolution_bias = true,
        .dt_bias = {.init_draw = PT_TIME_STEP_DRAW},
        .norm_name = "norm",
        .normalises_groups = true,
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

const pt_block_type pt_mamba_block = {
    .declare = declare, .forward = forward, .backward = backward, .module = PT_MAMBA_MODULE};
