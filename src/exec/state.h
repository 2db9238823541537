/* A rank's optimizer state: where it lies, and the actions that update it, offload it and quantise
 * weights from it. */
#pragma once

#include "exec/executor.h"

/* Returns the arrays of `part`, which is either on the device or offloaded with a window. */
pt_optimizer_rows pt_state_rows(const pt_executor *executor, const pt_state_action *part);

/* Returns the address, on the device or the host, of an element of the shard in a state array. */
void *pt_state_address(const pt_executor *executor, int unit, int array, int64_t element);

/* Takes up to `most` elements from the start of `left`, a span of the shard. The result is either
 * all on the device or all offloaded. */
pt_range pt_state_take_span(const pt_executor *executor, int unit, pt_range *left, int64_t most);

void pt_state_move(const pt_executor *executor, pt_stream *stream, const pt_state_action *part,
                   bool to_host);
void pt_state_update(const pt_executor *executor, pt_stream *stream, const pt_state_action *part);

/* Quantises the master weights of the unit at `index` into its FP8 or FP4 codes. Collective over
 * the ranks that shard its state. */
void pt_state_pack(const pt_executor *executor, pt_stream *stream, int index);
