/* The products of a linear layer in FP8 or FP4. Each operand is quantised along the axis that its
 * product sums over, and so afresh for each. */
#pragma once

#include "model/frame.h"

/* y = x·weightᵀ + bias + addend. */
void pt_quantised_linear_forward(pt_frame *frame, const pt_param *param, pt_matrix y, pt_matrix x,
                                 pt_matrix addend);

/* Adds to the weight's gradient if the recipe quantises that product, and then writes
 * dx = dy·weight + addend. dx may be x itself. */
void pt_quantised_linear_backward(pt_frame *frame, const pt_param *param, pt_matrix dx, pt_matrix x,
                                  pt_matrix dy, pt_matrix addend);
