/* The layers that blocks are made of. Backward passes add to the gradients of `param`. */
#pragma once

#include "model/frame.h"

void pt_linear_forward(pt_frame *frame, const pt_param *param, pt_matrix y, pt_matrix x);
void pt_linear_backward(pt_frame *frame, const pt_param *param, pt_matrix dx, pt_matrix x,
                        pt_matrix dy);

/* A norm and what it saves. Each run of the gain's width in x is normalised alone. */
typedef struct {
    const pt_param *param;
    pt_matrix y, x;
    float *stats;
} pt_norm;

pt_norm pt_norm_of(pt_frame *frame, const pt_param *param, pt_matrix y, pt_matrix x);

/* The norm of the block's input, with memory for its result. */
pt_norm pt_norm_of_input(pt_frame *frame, const pt_param *param);

void pt_norm_forward(pt_frame *frame, const pt_norm *norm);

/* dx may be dy itself. */
void pt_norm_backward(pt_frame *frame, const pt_norm *norm, pt_matrix dx, pt_matrix dy);

/* Writes or adds to frame->gradient, which dy may be. */
void pt_norm_of_input_backward(pt_frame *frame, const pt_norm *norm, pt_matrix dy, bool add);

/* A sublayer is output = input + dropout(last(f(first(norm(input))))), for linear layers `first`
 * and `last`, which tensor ranks split by outputs and by inputs. These are the parts on either
 * side of f. */
void pt_sublayer_enter(pt_frame *frame, const pt_norm *norm, const pt_param *first, pt_matrix y);
void pt_sublayer_enter_backward(pt_frame *frame, const pt_norm *norm, const pt_param *first,
                                pt_matrix dy);
void pt_sublayer_leave(pt_frame *frame, const pt_param *last, pt_matrix x);

/* Returns the gradient of x, in scratch. */
pt_matrix pt_sublayer_leave_backward(pt_frame *frame, const pt_param *last, pt_matrix x);
