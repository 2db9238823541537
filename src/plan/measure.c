/* Learns what a block needs by running its code against a device that only counts. */
#include "plan/stages.h"

typedef struct {
    pt_stream stream;
    double flops;
} counter;

static double flops_of(const pt_op *op)
{
    if (op->kind == PT_OP_MATMUL) {
        const pt_matmul_op *m = &op->matmul;
        int64_t depth = m->transpose_a ? m->a.rows : m->a.cols;
        return 2 * (double)m->out.rows * (double)m->out.cols * (double)depth;
    }
    if (op->kind == PT_OP_ATTENTION || op->kind == PT_OP_ATTENTION_BACKWARD) {
        const pt_attention_op *a = &op->attention;
        double products = op->kind == PT_OP_ATTENTION ? 2 : 4;
        return products * (double)a->q.rows * (double)a->q.cols * (double)a->seq_length;
    }
    return 0;
}

static void count(pt_stream *stream, const pt_op *op)
{
    ((counter *)stream)->flops += flops_of(op);
}

pt_pass_cost pt_plan_measure(const pt_plan *plan, const pt_action_list *list, int block,
                             pt_action_kind kind)
{
    static const pt_device_api api = {.launch = count};
    pt_device device = {.api = &api};
    counter counted = {.stream = {&device}};

    pt_frame frame = pt_frame_of(plan->config, &plan->model.blocks[block], list->micro_batch_size,
                                 list->training);
    frame.stream = &counted.stream;
    for (int param = 0; param < PT_BLOCK_MAX_PARAMS; param++)
        pt_frame_bind(&frame, param, plan->model.tensors, (pt_unit_memory){0});
    (kind == PT_FORWARD ? frame.block->type->forward : frame.block->type->backward)(&frame);

    return (pt_pass_cost){
        .residual_bytes = frame.input.rows * frame.input.cols * pt_dtype_bytes(frame.input.dtype),
        .saved_bytes = frame.saved.peak,
        .scratch_bytes = frame.scratch.peak,
        .flops = counted.flops,
    };
}
