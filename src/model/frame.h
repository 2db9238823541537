/* All that one pass of one block over one microbatch can see. A block knows nothing of where its
 * weights came from or where its gradients go. */
#pragma once

#include "device/device.h"
#include "model/model.h"

enum { PT_BUFFER_ALIGNMENT = 256 };

/* A layer's whole tensors. Gradients are present in the backward pass alone. */
typedef struct {
    pt_matrix weight, bias, dweight, dbias;
} pt_param;

/* Memory that a block takes from the front. The plan reserves what a measuring pass took. */
typedef struct {
    void *base;
    int64_t used, peak;
} pt_region;

struct pt_frame {
    const pt_config *config;
    const pt_block *block;
    pt_stream *stream;
    pt_param params[PT_BLOCK_MAX_PARAMS];
    bool training;
    int64_t n_tokens;

    /* The residual stream. `input` lasts until the backward pass, which turns `gradient` in place
     * from the output's into the input's. */
    pt_matrix input, output, gradient;
    pt_region saved; /* From forward to backward, which takes the same pieces in the same order. */
    pt_region scratch; /* For this pass. */

    const int32_t *tokens, *labels;
    const int64_t *samples;
    const float *rope_table;
    double *loss_sum;
    float loss_weight; /* A token's share of the update's objective. */
};

/* A frame with shapes and no memory yet. */
pt_frame pt_frame_of(const pt_config *config, const pt_block *block, int64_t n_sequences,
                     bool training);

/* Where a unit's elements start, as seen by one pass. `gradients` is unused going forward. */
typedef struct {
    void *weights, *gradients;
} pt_unit_memory;

/* Sets one of `params` from its rows of the table. */
void pt_frame_bind(pt_frame *frame, int param, const pt_tensor *tensors, pt_unit_memory memory);

void *pt_region_take(pt_region *region, int64_t bytes);

/* Activations, a row a token. */
pt_matrix pt_frame_save(pt_frame *frame, int64_t cols);
pt_matrix pt_frame_scratch(pt_frame *frame, int64_t cols);

/* `per_token` fp32 values for each token. */
float *pt_frame_save_floats(pt_frame *frame, int64_t per_token);

/* The mask at a named place in this block. It keeps everything in evaluation. */
pt_mask pt_frame_mask(const pt_frame *frame, const char *site, double rate);

/* Queues an op, with its workspace. */
void pt_frame_launch(pt_frame *frame, pt_op op);
