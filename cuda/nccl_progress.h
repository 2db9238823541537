/* How the host learns which collective a stream is in, without waiting for it. */
#pragma once

#include "context.h"

namespace pt
{

/* This lies in pinned host memory. The stream itself writes it, before and after each collective of
 * a group, so it holds for a replayed graph too. */
struct progress {
    uint64_t n_marks;
    const char *doing; /* Describes the running collective. Null between collectives. */
};

cudaError_t mark_progress(const queue &q, progress *out, const char *doing);

} // namespace pt
