/* Counting in integers, whose atomic sums do not depend on their order. */
#pragma once

#include "kernels/grid.cuh"

extern "C" {
#include "device/routing_workspace.h"
}

namespace pt
{

static __global__ void set_each_word(int32_t *words, int64_t count, int32_t value)
{
    PT_EACH_COL (i, count, 1)
        words[i] = value;
}

static inline cudaError_t set_words(const queue &q, int32_t *words, int64_t count, int32_t value)
{
    return launch_over(q, set_each_word, {1, count, 1}, words, count, value);
}

} // namespace pt
