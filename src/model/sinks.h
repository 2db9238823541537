/* Attention sinks: a logit for each head that takes part in its softmax and has no value. */
#pragma once

#include "model/blocks.h"
#include "model/frame.h"

void pt_sinks_declare(pt_declaration *d);

/* Launches attention or its backward pass, and then the model's sinks if it has any. The op may
 * cover only some of the rank's heads and queries, but has all the keys that those see, so each
 * sink counts once. */
void pt_sinks_attend(pt_frame *frame, pt_op_kind kind, pt_attention_op op);
