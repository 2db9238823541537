/* Looks up the frame's tokens, for the first block and for multi-token prediction. */
#pragma once

#include "model/frame.h"

/* A block that looks up tokens has the tables as its first parameters. */
enum { PT_WORDS_PARAM, PT_POSITIONS_PARAM };

/* x and dx are shaped like the residual stream. The backward pass overwrites dx. */
void pt_embedding_forward(pt_frame *frame, pt_matrix x);
void pt_embedding_backward(pt_frame *frame, pt_matrix dx);
