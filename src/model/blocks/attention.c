/* The self-attention sublayer, with grouped queries, q/k norms and rotary positions.
 *
 *   input, output: (rows, hidden), where rows is tokens, or tokens / tp under sequence parallelism
 *   projected.all: (tokens, q + 2·kv)
 *   core.q, core.out: (tokens, q), where q is this rank's query heads × kv_channels
 *   core.k, core.v: (tokens, kv), where kv is its key/value heads × kv_channels */
#include "model/blocks.h"
#include "model/context.h"
#include "model/rope.h"
#include "model/sublayer.h"

enum { NORM = PT_INPUT_NORM_PARAM, QKV, Q_NORM, K_NORM, PROJ };

static void declare(pt_declaration *d)
{
    const pt_model_config *config = &d->config->model;
    int64_t hidden = config->hidden_size, head = config->kv_channels;
    int64_t q = config->num_attention_heads * head, kv = config->num_query_groups * head;
    pt_linear_shape qkv = {.inputs = hidden,
                           .outputs = {q, kv, kv},
                           .init_std = config->init_method_std,
                           .bias = config->qkv_bias,
                           .cut = PT_CUT_ROWS,
                           .copies = {0, PT_AXIS(PT_KV), PT_AXIS(PT_KV)}};

    d->params[QKV] = pt_declare_linear(d, "self_attention.linear_qkv", qkv);
    if (d->sublayer.norms & PT_QK_NORMS) {
        bool decays = d->config->optimizer.apply_wd_to_qk_layernorm;
        d->params[Q_NORM] = pt_declare_norm(d, "self_attention.q_layernorm", head, decays);
        d->params[K_NORM] = pt_declare_norm(d, "self_attention.k_layernorm", head, decays);
    }
    d->params[PROJ] = pt_declare_attention_output(d, q);
}

static bool has_qk_norms(const pt_frame *frame)
{
    return frame->block->sublayer.norms & PT_QK_NORMS;
}

/* Columns of the fused projection's result, or of its gradient. */
typedef struct {
    pt_matrix all, q, k, v;
} heads;

static heads split_heads(const pt_frame *frame, pt_matrix qkv)
{
    int64_t q = frame->params[PROJ].weight.cols, kv = (qkv.cols - q) / 2;
    return (heads){.all = qkv,
                   .q = pt_matrix_cols(qkv, 0, q),
                   .k = pt_matrix_cols(qkv, q, kv),
                   .v = pt_matrix_cols(qkv, q + kv, kv)};
}

typedef struct {
    pt_norm norm, q_norm, k_norm;
    heads projected;
    pt_attention_op core;
} saved_state;

static saved_state lay_out(pt_frame *frame)
{
    const pt_model_config *config = &frame->config->model;
    saved_state s = {.norm = pt_norm_of_input(frame, &frame->params[NORM])};
    s.projected = split_heads(frame, pt_frame_save(frame, frame->params[QKV].weight.rows));
    int64_t width = config->kv_channels;
    s.core = pt_context_attention_of(frame, s.projected.q.cols / width, width, width);
    s.core.q = s.projected.q;
    s.core.k = s.projected.k;
    s.core.v = s.projected.v;
    if (has_qk_norms(frame)) {
        s.core.q = pt_frame_save(frame, s.core.q.cols);
        s.core.k = pt_frame_save(frame, s.core.k.cols);
        s.q_norm = pt_norm_of(frame, &frame->params[Q_NORM], s.core.q, s.projected.q);
        s.k_norm = pt_norm_of(frame, &frame->params[K_NORM], s.core.k, s.projected.k);
    }
    return s;
}

static void rotate(pt_frame *frame, pt_matrix q, pt_matrix k, bool inverse)
{
    int64_t width = frame->config->model.kv_channels;
    if (!has_qk_norms(frame)) { /* Then k follows q in the same rows. */
        pt_rope_apply(frame, pt_matrix_cols(q, 0, q.cols + k.cols), width, 0, inverse);
        return;
    }
    pt_rope_apply(frame, q, width, 0, inverse);
    pt_rope_apply(frame, k, width, 0, inverse);
}

static void forward(pt_frame *frame)
{
    saved_state s = lay_out(frame);
    pt_sublayer_enter(frame, &s.norm, &frame->params[QKV], s.projected.all);
    if (has_qk_norms(frame)) {
        pt_norm_forward(frame, &s.q_norm);
        pt_norm_forward(frame, &s.k_norm);
    }
    rotate(frame, s.core.q, s.core.k, false);
    pt_context_attend(frame, s.core);
    pt_sublayer_leave(frame, &frame->params[PROJ], s.core.out);
}

static void backward(pt_frame *frame)
{
    saved_state s = lay_out(frame);
    pt_context_restore(frame, s.core);
    s.core.dout = pt_sublayer_leave_backward(frame, &frame->params[PROJ], s.core.out);
    heads d = split_heads(frame, pt_frame_scratch(frame, s.projected.all.cols));
    s.core.dq = d.q;
    s.core.dk = d.k;
    s.core.dv = d.v;
    pt_context_attend_backward(frame, s.core);
    rotate(frame, d.q, d.k, true);
    if (has_qk_norms(frame)) {
        pt_norm_backward(frame, &s.q_norm, d.q, d.q, false);
        pt_norm_backward(frame, &s.k_norm, d.k, d.k, false);
    }
    pt_sublayer_enter_backward(frame, &s.norm, &frame->params[QKV], d.all);
}

const pt_block_type pt_attention_block = {
    .declare = declare, .forward = forward, .backward = backward, .module = PT_ATTENTION_MODULE};
