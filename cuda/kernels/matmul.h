/* A matrix product for the operands that cuBLASLt does not take. Right for all, and slow. */
#pragma once

#include "context.h"

namespace pt
{

cudaError_t tiled_matmul(const queue &q, const pt_matmul_op &op);

} // namespace pt
