/* A sublayer is output = input + dropout(last(f(first(norm(input))))), for linear layers `first`
 * and `last`, which tensor ranks split by outputs and by inputs. These are the parts around f. */
#pragma once

#include "model/layers.h"

/* The norm of the block's input, with memory for its result. */
pt_norm pt_norm_of_input(pt_frame *frame, const pt_param *param);

/* Writes or adds to frame->gradient, which dy may be. */
void pt_norm_of_input_backward(pt_frame *frame, const pt_norm *norm, pt_matrix dy, bool add);

void pt_sublayer_enter(pt_frame *frame, const pt_norm *norm, const pt_param *first, pt_matrix y);
void pt_sublayer_enter_backward(pt_frame *frame, const pt_norm *norm, const pt_param *first,
                                pt_matrix dy);
void pt_sublayer_leave(pt_frame *frame, const pt_param *last, pt_matrix x);

/* Returns the gradient of x, in scratch. */
pt_matrix pt_sublayer_leave_backward(pt_frame *frame, const pt_param *last, pt_matrix x);

/* A sublayer with several branches uses the steps of the four functions above. */

/* Recomputes the norm's result if it was not saved, and returns scratch for its gradient. */
pt_matrix pt_sublayer_restore_norm(pt_frame *frame, const pt_norm *norm);

/* Fan-out is the column-parallel `first`, and fan-in the row-parallel `last`. The first's x and the
 * last's y are shaped like the residual stream. */
void pt_fan_out(pt_frame *frame, const pt_param *first, pt_matrix y, pt_matrix x);
void pt_fan_out_backward(pt_frame *frame, const pt_param *first, pt_matrix dx, pt_matrix x,
                         pt_matrix dy);
void pt_fan_in(pt_frame *frame, const pt_param *last, pt_matrix y, pt_matrix x);
void pt_fan_in_backward(pt_frame *frame, const pt_param *last, pt_matrix dx, pt_matrix x,
                        pt_matrix dy);

/* output = input + dropout(output). Backward, returns the gradient from before the dropout. */
void pt_sublayer_finish(pt_frame *frame);
pt_matrix pt_sublayer_finish_backward(pt_frame *frame);
