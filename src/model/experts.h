/* The routed experts: each token goes through the MLPs that it chose, on whichever ranks hold them.
 *
 * An expert that is split over ranks is treated as that many smaller experts, whose results add. */
#pragma once

#include "model/frame.h"

/* What the experts save for the backward pass. */
typedef struct {
    pt_param fc1, fc2;
    pt_sort_op sort;
    float *weights;
    pt_matrix counts;
    pt_matrix inputs, hidden; /* The received rows, and fc1's result. Each wave overwrites them. */
    pt_matrix results;        /* The experts' outputs for the rows that this rank sent. */
} pt_experts;

pt_experts pt_experts_of(pt_frame *frame, const pt_route_op *route, const pt_param *fc1,
                         const pt_param *fc2);

/* y = the weighted results for x, plus what y holds if `add`. `y` is optional. */
void pt_experts_forward(pt_frame *frame, const pt_experts *experts, pt_matrix y, pt_matrix x,
                        bool add);

/* Writes or adds to dx, and writes the gradients of the routing weights. */
void pt_experts_backward(pt_frame *frame, const pt_experts *experts, pt_matrix dx, float *dweights,
                         pt_matrix x, pt_matrix dy, bool add);
