#include "model/sinks.h"

void pt_sinks_declare(pt_declaration *d)
{
    const pt_model_config *config = &d->config->model;
    pt_tensor sinks = {.cols = config->num_attention_heads,
                       .cut = PT_CUT_COLUMNS,
                       .init_std = (float)config->init_method_std};
    if (config->softmax_type == PT_LEARNABLE_SINKS)
        d->params[PT_SINKS_PARAM] =
            pt_declare_vector(d, "self_attention.core_attention", "softmax_offset", sinks);
}

void pt_sinks_attend(pt_frame *frame, pt_op_kind kind, pt_attention_op op)
{
    pt_frame_launch(frame, (pt_op){kind, .attention = op});
    const pt_param *learned = &frame->params[PT_SINKS_PARAM];
    bool forward = kind == PT_OP_ATTENTION;
    if (forward ? frame->config->model.softmax_type == PT_VANILLA_SOFTMAX : !learned->dweight.rows)
        return;

    pt_sinks_op sinks = {.out = op.out,
                         .log_sum_exp = op.log_sum_exp,
                         .n_queries = op.n_queries,
                         .value_width = op.value_width,
                         .dout = op.dout};
    if (learned->weight.rows) {
        int64_t first = op.first_head % learned->weight.cols, count = op.q.cols / op.head_width;
        sinks.sinks = pt_matrix_cols(learned->weight, first, count);
        if (!forward)
            sinks.dsinks = pt_matrix_cols(learned->dweight, first, count);
    }
    pt_frame_launch(frame, (pt_op){forward ? PT_OP_SINKS : PT_OP_SINKS_BACKWARD, .sinks = sinks});
}
