/* A device's handle for cuBLASLt, and the workspace that all its products share. */
#pragma once

#include <cublasLt.h>

#include "context.h"

namespace pt
{

struct cublas {
    /* NVIDIA advises this size for Hopper and later. */
    static constexpr int64_t workspace_bytes = 32 << 20;

    cublasLtHandle_t handle;
    void *workspace;
};

} // namespace pt
