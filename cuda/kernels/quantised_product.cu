#include "kernels/quantised_product.h"

#include "kernels/grid.cuh"

namespace pt
{

static __global__ void write_weights(product_weights *out, const float *a, const float *b,
                                     float beta)
{
    out->alpha = *a * *b;
    out->beta = beta;
}

cudaError_t set_weights(const queue &q, product_weights *out, const float *a, const float *b,
                        float beta)
{
    return launch(q, write_weights, 1, 1, 0, out, a, b, beta);
}

static __global__ void finish_rows(pt_quantised_matmul_op op, pt_matrix sums)
{
    PT_EACH_ROW (row, op.out.rows)
        PT_EACH_COL (col, op.out.cols, pack_size) {
            pack added = load(row_of(op.bias, 0), col) + load(row_of(op.addend, row), col);
            store(row_of(op.out, row), col, load(row_of(sums, row), col) + added);
        }
}

cudaError_t finish_product(const queue &q, const pt_quantised_matmul_op &op, pt_matrix sums)
{
    return launch_over(q, finish_rows, {.rows = op.out.rows, .cols = op.out.cols}, op, sums);
}

} // namespace pt
