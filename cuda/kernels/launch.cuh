/* The one way that kernels are launched. */
#pragma once

#include <cuda_runtime.h>

#include "context.h"

namespace pt
{

template <typename... Parameters, typename... Arguments>
cudaError_t launch(const queue &q, void (*kernel)(Parameters...), dim3 grid, dim3 block,
                   size_t shared_bytes, Arguments... arguments)
{
    cudaLaunchConfig_t config = {};
    config.gridDim = grid;
    config.blockDim = block;
    config.dynamicSmemBytes = shared_bytes;
    config.stream = q.stream;
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

} // namespace pt
