/* Attention over sequences that are split among context ranks. */
#pragma once

#include "model/frame.h"

/* Queues attention or its backward pass, for operands that hold the rank's own tokens. It sets the
 * op's counts of queries and keys. Collective over the context ranks. */
void pt_context_attend(pt_frame *frame, pt_op_kind kind, pt_attention_op op);
