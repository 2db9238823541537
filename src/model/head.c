/* The last block: final norm, logits and cross-entropy.
 *
 * Logits exist for one chunk of tokens at a time. So that they need not be computed twice, training
 * takes the loss and its gradient together, in the backward pass. */
#include "base/count.h"
#include "model/blocks.h"
#include "model/layers.h"

enum { NORM, OUTPUT };

/* Every chunk passes over the output matrix and its gradient. A processor repays that from the
 * first of these many tokens, and a GPU, with its larger microbatches, from about the second. */
enum { FEW_TOKENS = 512, MANY_TOKENS = 4096 };
enum { CHUNKS = 4, SMALL_CHUNK_LOGITS = 1 << 24, LOGITS_ALIGNMENT = 16 };

static void declare(pt_declaration *d)
{
    const pt_model_config *config = &d->config->model;
    pt_linear_shape output = {.inputs = config->hidden_size,
                              .outputs = {config->vocab_size},
                              .init_std = config->init_method_std};
    d->params[NORM] = pt_declare_norm(d, "decoder.final_layernorm", config->hidden_size, false);
    if (config->share_embeddings_and_output_weights)
        d->params[OUTPUT].weight = PT_WORD_EMBEDDING_ROW;
    else
        d->params[OUTPUT] = pt_declare_linear(d, "output_layer", output);
}

static pt_matrix take_logits(pt_frame *frame)
{
    pt_matrix weight = frame->params[OUTPUT].weight;
    int64_t share = pt_min(pt_ceil_div(frame->n_tokens, CHUNKS), MANY_TOKENS);
    int64_t most_tokens = pt_max(pt_max(FEW_TOKENS, share), SMALL_CHUNK_LOGITS / weight.rows);
    int64_t rows = pt_ceil_div(frame->n_tokens, pt_ceil_div(frame->n_tokens, most_tokens));
    int64_t stride = pt_round_up(weight.rows, LOGITS_ALIGNMENT);
    void *data = pt_region_take(&frame->scratch, rows * stride * pt_dtype_bytes(weight.dtype));
    return (pt_matrix){data, weight.dtype, rows, weight.rows, stride};
}

/* With `backward`, leaves the gradient of the norm's result in frame->gradient. */
static pt_norm find_loss(pt_frame *frame, bool backward)
{
    const pt_param *output = &frame->params[OUTPUT];
    pt_norm norm = pt_norm_of_input(frame, &frame->params[NORM]);
    pt_norm_forward(frame, &norm);

    pt_matrix chunk = take_logits(frame);
    for (int64_t first = 0; first < frame->n_tokens; first += chunk.rows) {
        int64_t count = pt_min(chunk.rows, frame->n_tokens - first);
        pt_matrix x = pt_matrix_rows(norm.y, first, count),
                  logits = pt_matrix_rows(chunk, 0, count);
        const int32_t *labels = pt_offset(frame->labels, first * (int64_t)sizeof *labels);
        pt_cross_entropy_op loss = {logits, labels, frame->loss_sum, frame->loss_weight, backward};

        pt_linear_forward(frame, output, logits, x);
        pt_frame_launch(frame, (pt_op){PT_OP_CROSS_ENTROPY, .cross_entropy = loss});
        if (backward)
            pt_linear_backward(frame, output, pt_matrix_rows(frame->gradient, first, count), x,
                               logits);
    }
    return norm;
}

static void forward(pt_frame *frame)
{
    find_loss(frame, false);
}

static void backward(pt_frame *frame)
{
    pt_norm norm = find_loss(frame, true);
    pt_norm_backward(frame, &norm, frame->gradient, frame->gradient);
}

const pt_block_type pt_head_block = {.declare = declare, .forward = forward, .backward = backward};
