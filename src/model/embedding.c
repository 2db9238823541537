/* The first block: tokens and learned positions to the residual stream. */
#include "model/blocks.h"
#include "model/layers.h"

enum { WORDS, POSITIONS };

static void declare(pt_declaration *d)
{
    const pt_model_config *config = &d->config->model;
    pt_linear_shape shape = {.inputs = config->hidden_size,
                             .outputs = {config->vocab_size},
                             .init_std = config->embedding_init_method_std};
    d->params[WORDS] = pt_declare_linear(d, "embedding.word_embeddings", shape);
    if (config->position_embedding_type == PT_LEARNED_POSITIONS) {
        shape.outputs[0] = config->max_position_embeddings;
        d->params[POSITIONS] = pt_declare_linear(d, "embedding.position_embeddings", shape);
    }
}

static void drop_in_place(pt_frame *frame, pt_matrix x)
{
    pt_mask mask = pt_frame_mask(frame, "dropout", frame->config->model.embedding_dropout);
    if (mask.rate > 0)
        pt_dropout_apply(frame, mask, x, x, (pt_matrix){0});
}

static void forward(pt_frame *frame)
{
    pt_embed_op embed = {frame->output, frame->params[WORDS].weight,
                         frame->params[POSITIONS].weight, frame->tokens,
                         frame->config->dataset.seq_length};
    pt_frame_launch(frame, (pt_op){PT_OP_EMBED, .embed = embed});
    drop_in_place(frame, frame->output);
}

static void backward(pt_frame *frame)
{
    drop_in_place(frame, frame->gradient);
    pt_embed_op embed = {frame->gradient, frame->params[WORDS].dweight,
                         frame->params[POSITIONS].dweight, frame->tokens,
                         frame->config->dataset.seq_length};
    const pt_model_config *config = &frame->config->model;
    if (!config->has_padding_token) {
        pt_frame_launch(frame, (pt_op){PT_OP_EMBED_BACKWARD, .embed = embed});
        return;
    }
    /* The padding token's row is put back as it was: a tied head may have added to it. */
    pt_matrix row = pt_matrix_rows(embed.words, config->padding_token, 1), before = row;
    before.data = pt_region_take(&frame->scratch, row.cols * pt_dtype_bytes(row.dtype));
    pt_frame_launch(frame, (pt_op){PT_OP_COPY, .copy = {before, row, false}});
    pt_frame_launch(frame, (pt_op){PT_OP_EMBED_BACKWARD, .embed = embed});
    pt_frame_launch(frame, (pt_op){PT_OP_COPY, .copy = {row, before, false}});
}

const pt_block_type pt_embedding_block = {declare, forward, backward,
                                          .backward_ignores_weights = true};
