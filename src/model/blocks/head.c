/* The last block: final norm, logits and cross-entropy. Logits exist for one chunk of tokens at a
 * time, so training takes the loss and its gradient together, as model/objective.h describes. */
#include <stddef.h>

#include "base/count.h"
#include "model/blocks.h"
#include "model/residual.h"
#include "model/sublayer.h"

enum { NORM, OUTPUT };

/* Every chunk reads the output matrix and its gradient, so it needs enough tokens to repay that:
 * FEW_TOKENS on a CPU, and about MANY_TOKENS on a GPU, whose microbatches are larger. */
enum { FEW_TOKENS = 512, MANY_TOKENS = 4096 };
enum { CHUNKS = 2, SMALL_CHUNK_LOGITS = 1 << 24, LOGITS_ALIGNMENT = 16 };

static void declare(pt_declaration *d)
{
    const pt_model_config *config = &d->config->model;
    pt_linear_shape output = {.inputs = config->hidden_size,
                              .outputs = {config->vocab_size},
                              .init_std = config->init_method_std,
                              .cut = PT_CUT_ROWS,
                              .role = PT_VOCABULARY_TABLE};
    d->params[NORM] = pt_declare_norm(d, "decoder.final_layernorm", config->hidden_size, false);
    if (config->share_embeddings_and_output_weights)
        d->params[OUTPUT] = pt_declare_tied_linear(d, "output_layer", PT_WORD_EMBEDDING_ROW);
    else
        d->params[OUTPUT] = pt_declare_linear(d, "output_layer", output);
}

static pt_matrix take_logits(pt_frame *frame)
{
    pt_matrix weight = frame->params[OUTPUT].weight;
    /* Tensor ranks must agree on the chunks, although their rows may differ by one. */
    int64_t most_rows =
        pt_ceil_div(frame->config->model.vocab_size, frame->groups->mesh->size[PT_TP]);
    int64_t share = pt_min(pt_ceil_div(frame->n_tokens, CHUNKS), MANY_TOKENS);
    int64_t most_tokens = pt_max(pt_max(FEW_TOKENS, share), SMALL_CHUNK_LOGITS / most_rows);
    int64_t rows = pt_ceil_div(frame->n_tokens, pt_ceil_div(frame->n_tokens, most_tokens));
    int64_t stride = pt_round_up(weight.rows, LOGITS_ALIGNMENT);
    void *data = pt_region_take(&frame->scratch, rows * stride * pt_dtype_bytes(weight.dtype));
    return (pt_matrix){
        .data = data, .dtype = weight.dtype, .rows = rows, .cols = weight.rows, .stride = stride};
}

/* Adds the loss of the tokens from `first`. If tensor parallelism splits the vocabulary, the ranks
 * all-gather each token's largest logit and sum of exponentials. */
static void cross_entropy(pt_frame *frame, pt_matrix logits, int64_t first, bool backward)
{
    const pt_model_config *config = &frame->config->model;
    pt_logit_form form = {.scale = (float)(1 / config->logits_scaling),
                          .cap = (float)config->final_logit_softcapping};
    pt_cross_entropy_op loss = {
        .logits = logits,
        .form = form,
        .labels = pt_offset(frame->labels, first * (int64_t)sizeof *frame->labels),
        .sums = pt_offset(frame->totals, offsetof(pt_totals, loss)),
        .weight = frame->loss_weight,
        .backward = backward,
        .first_class = pt_frame_vocabulary(frame).first,
    };
    int tp = frame->groups->mesh->size[PT_TP];
    int64_t used = frame->scratch.used;
    if (tp > 1) {
        pt_matrix all = pt_matrix_of(pt_region_floats(&frame->scratch, 2 * logits.rows * tp),
                                     PT_F32, tp, 2 * logits.rows);
        pt_matrix own = pt_matrix_rows(all, pt_groups_index(frame->groups, PT_TP), 1);
        pt_frame_launch(
            frame, (pt_op){PT_OP_LOGIT_STATS,
                           .logit_stats = {.logits = logits, .form = form, .stats = own.data}});
        pt_frame_redistribute(frame, PT_TP, all, own);
        loss.stats = all.data;
        loss.n_parts = tp;
    }
    pt_frame_launch(frame, (pt_op){PT_OP_CROSS_ENTROPY, .cross_entropy = loss});
    frame->scratch.used = used;
}

/* input: (tokens, hidden); weight: (vocabulary / tp, hidden); logits: (chunk, vocabulary / tp).
 * With `backward`, this leaves the gradient of the norm's result in frame->gradient. */
static pt_norm find_loss(pt_frame *frame, bool backward)
{
    const pt_param *output = &frame->params[OUTPUT];
    pt_norm norm = pt_norm_of_input(frame, &frame->params[NORM]);
    pt_norm_forward(frame, &norm);
    pt_matrix normed = pt_residual_all_gather(frame, norm.y);
    pt_matrix dnormed = backward ? pt_residual_term(frame, frame->gradient) : (pt_matrix){0};

    pt_matrix chunk = take_logits(frame);
    for (int64_t first = 0; first < frame->n_tokens; first += chunk.rows) {
        int64_t count = pt_min(chunk.rows, frame->n_tokens - first);
        pt_matrix x = pt_matrix_rows(normed, first, count),
                  logits = pt_matrix_rows(chunk, 0, count);
        pt_linear_forward(frame, output, logits, x);
        cross_entropy(frame, logits, first, backward);
        if (backward)
            pt_linear_backward(frame, output, pt_matrix_rows(dnormed, first, count), x, logits);
    }
    if (backward)
        pt_residual_sum(frame, frame->gradient, dnormed);
    return norm;
}

static void forward(pt_frame *frame)
{
    find_loss(frame, false);
}

static void backward(pt_frame *frame)
{
    pt_norm norm = find_loss(frame, true);
    pt_norm_of_input_backward(frame, &norm, frame->gradient, false);
}

const pt_block_type pt_head_block = {.declare = declare, .forward = forward, .backward = backward};
