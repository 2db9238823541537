/* The ops that turn logits into losses. The conventions are those of op.h. */
#pragma once

#include <stdbool.h>

#include "device/matrix.h"
#include "device/step_state.h"

/* The softmax takes cap·tanh(scale·x/cap) for a stored logit x, and gradients are by x. */
typedef struct {
    float scale, cap;
} pt_logit_form;

PT_PORTABLE bool pt_logit_form_is_plain(pt_logit_form form)
{
    return pt_scale_of(form.scale) == 1 && form.cap == 0;
}

/* Two floats for each row: its maximum, and the sum of exp(logit - maximum). Both are NaN if a
 * logit is not finite. A row of no columns has -FLT_MAX and 0. */
typedef struct {
    pt_matrix logits;
    float *stats;
    pt_logit_form form;
} pt_logit_stats_op;

enum { PT_MASKED_LABEL = -1 };

/* `logits` holds the classes from `first_class` on: the whole vocabulary if `n_parts` is 0, and
 * otherwise one part of it. Each row whose label lies here adds its loss and 1 to *sums; that loss
 * is not finite if one of the row's logits, in any part, is not. With `backward`, also replaces the
 * logits by the gradient of all parts' losses times *weight. A masked row's is exactly 0. */
typedef struct {
    pt_matrix logits;
    const int32_t *labels;
    pt_loss_sums *sums;  /* May be NULL. */
    const float *weight; /* Read only with `backward`. */
    bool backward;
    int64_t first_class;
    const float *stats; /* [part][row][2]: the logit stats of every part, this one included. */
    int n_parts;
    pt_logit_form form;
    /* Both are optional: one row of fp32, with an element for each row of logits. */
    pt_matrix row_weights; /* A further factor on the row's gradient, but not on its loss. */
    pt_matrix log_probs;   /* Written: minus what the row adds to the loss, so the parts' add up. */
} pt_cross_entropy_op;

PT_PORTABLE float pt_cross_entropy_weight(const pt_cross_entropy_op *op, int64_t row)
{
    return *op->weight * (op->row_weights.rows ? ((const float *)op->row_weights.data)[row] : 1);
}

/* The column of a row's label, or -1 if the row is masked or its label lies in another part. */
PT_PORTABLE int64_t pt_cross_entropy_label_col(const pt_cross_entropy_op *op, int64_t row)
{
    int64_t col = op->labels[row] - op->first_class;
    return col >= 0 && col < op->logits.cols ? col : -1;
}

/* `total` sums exp(logit - largest), and is NaN if any logit is not finite. */
typedef struct {
    float largest;
    double total;
} pt_softmax;

/* Combines the parts in order, so that all of them get the same bits. */
PT_PORTABLE pt_softmax pt_cross_entropy_combine(const pt_cross_entropy_op *op, int64_t row)
{
    const float *stats = op->stats + 2 * row;
    int64_t stride = 2 * op->logits.rows;
    pt_softmax whole = {stats[0], 0};
    for (int part = 1; part < op->n_parts; part++)
        whole.largest = fmaxf(whole.largest, stats[part * stride]);
    for (int part = 0; part < op->n_parts; part++)
        whole.total +=
            (double)stats[part * stride + 1] * expf(stats[part * stride] - whole.largest);
    return whole;
}
