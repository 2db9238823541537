/* Checks a library's attention against our plain kernels, on random operands of the real shapes. */
#pragma once

#include "attention_library.h"

namespace pt
{

/* Allocates device memory. Returns null if there is not enough. */
std::shared_ptr<void> allocate_for_attention(int64_t bytes);

/* Sets `objection` to why the plan cannot be trusted, or leaves it alone. Fails only if the device
 * does. It waits for the stream, and briefly holds a copy of the op's operands and two of its
 * results. */
pt_status try_attention_plan(const queue &q, const pt_op &op, attention_plan &plan, void *workspace,
                             bool must_repeat, pt_error *objection, pt_error *err);

} // namespace pt
