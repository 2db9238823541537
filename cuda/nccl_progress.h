/* How the host learns which collective a stream is in, without waiting for it. */
#pragma once

#include "context.h"

extern "C" {
#include "comm/comm.h"
}

namespace pt
{

/* In pinned host memory. The stream itself writes it, before and after each collective of a group,
 * so it holds for a replayed graph too. */
struct progress {
    uint64_t n_marks;
    const char *subject; /* Null between collectives. */
    int64_t count;
    int kind, dtype;
};

/* `entered` is {} for the mark after a collective. */
cudaError_t mark_progress(const queue &q, progress *out, const pt_collective &entered);

} // namespace pt
