/* What training minimises, as a function of the targets' log-probabilities. A target's weight is
 * the derivative of the objective by that target's negative log-probability. The head multiplies
 * the target's gradient by it, so every later reduction is a plain sum. */
#pragma once

#include "model/blocks.h"

/* A microbatch's place in its global batch. */
typedef struct {
    int64_t n_targets;      /* Unmasked targets, summed over context-parallel ranks. */
    int64_t n_microbatches; /* Microbatches in the global batch, over all data-parallel ranks. */
    int64_t batch_size;     /* The samples in that batch. */

    /* With packed examples, the whole global batch's counts replace those. */
    int64_t n_batch_targets, n_batch_pairs;
} pt_microbatch_counts;

typedef struct {
    /* The model's last block, which turns the residual stream into log-probabilities. */
    const pt_block_type *head;

    /* Returns the weight of each target of a microbatch. */
    double (*target_weight)(const pt_config *config, pt_microbatch_counts counts);

    /* Returns the number of targets in an update that the weights assume, which the optimizer step
     * corrects to the real number. It is 0 if the weights need no correction. */
    double (*planned_targets)(const pt_config *config, int64_t batch_size);

    /* The objective is a function of each pair's two sums of log-probabilities. A forward pass
     * finds those first, and each sequence's targets then get a further factor. */
    bool compares_pairs;
} pt_objective;

const pt_objective *pt_objective_of(const pt_config *config);

/* An example's sides are packed apart, since together they may not fit a microbatch. */
static inline int pt_objective_sides(const pt_config *config)
{
    return pt_objective_of(config)->compares_pairs ? 2 : 1;
}

/* The coefficient of a depth's loss. Depth 0 is the prediction of the next token. */
static inline double pt_objective_depth_share(const pt_config *config, int depth)
{
    const pt_model_config *model = &config->model;
    return depth ? model->mtp_loss_scaling_factor / (double)model->mtp_num_layers : 1;
}

/* The head has no output, and its backward pass starts the gradient of the residual stream. */
static inline bool pt_objective_is_head(const pt_objective *objective, const pt_block *block)
{
    return block->type == objective->head;
}

/* Every block has a forward pass, except the head in training. The targets' weights are known
 * ahead, so the head's backward pass can find the loss and its gradient from the same logits.
 * Evaluation leaves out multi-token prediction. */
static inline bool pt_objective_runs_forward(const pt_objective *objective, const pt_block *block,
                                             bool training)
{
    return training ? !pt_objective_is_head(objective, block) : !block->depth;
}
