/* The parts of an FP8 or FP4 product that cuBLASLt leaves to us. */
#pragma once

#include "context.h"

namespace pt
{

/* alpha and beta, each aligned to the 16 bytes that cuBLASLt's FP4 kernels ask of every pointer. */
struct product_weights {
    alignas(16) float alpha;
    alignas(16) float beta;
};

/* Sets alpha to the product of two scales on the device. */
cudaError_t set_weights(const queue &q, product_weights *out, const float *a, const float *b,
                        float beta);

/* op.out = sums + op.bias + op.addend */
cudaError_t finish_product(const queue &q, const pt_quantised_matmul_op &op, pt_matrix sums);

} // namespace pt
