/* A matrix product for the operands that cuBLASLt does not take. It takes any, and is slow. */
#pragma once

#include "context.h"

namespace pt
{

cudaError_t tiled_matmul(const queue &q, const pt_matmul_op &op);

} // namespace pt
