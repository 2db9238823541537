/* A rank's optimizer state: where it lies, and the actions that update, move and pack it. */
#pragma once

#include "exec/executor.h"

/* `part` is resident, or is offloaded and has a window. */
pt_optimizer_rows pt_state_rows(const pt_executor *executor, const pt_state_action *part);

/* Where one of the arrays has an element of the shard, on the device or on the host. */
void *pt_state_address(const pt_executor *executor, int unit, int array, int64_t element);

/* Takes up to `most` elements from the start of `left`, a span of the shard: all resident, or all
 * offloaded. */
pt_range pt_state_take_span(const pt_executor *executor, int unit, pt_range *left, int64_t most);

void pt_state_move(const pt_executor *executor, pt_stream *stream, const pt_state_action *part,
                   bool to_host);
void pt_state_update(const pt_executor *executor, pt_stream *stream, const pt_state_action *part);

/* Packs the unit at `index`. Collective over the ranks that shard its state. */
void pt_state_pack(const pt_executor *executor, pt_stream *stream, int index);
