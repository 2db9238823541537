/* Products in FP8 and FP4, by cuBLASLt. */
#pragma once

#include <map>

#include "matmul_plan.h"

namespace pt
{

/* Returns pt_device's `scalings` for a card of that compute capability and the cuBLASLt that is
 * loaded. */
unsigned quantised_scalings(int sm);

class quantised_matmul
{
  public:
    /* An output that cuBLASLt cannot write is summed in fp32, a square of this side at a time. */
    static constexpr int64_t piece_side = 2048;

    /* Borrows both arguments. `piece_sums` holds one such square. */
    quantised_matmul(const cublas &lender, void *piece_sums) : library(lender), sums(piece_sums)
    {
    }

    /* Without a queue, it only chooses algorithms. */
    pt_status multiply(const queue *q, const pt_op &op, pt_error *err);

  private:
    struct product;
    struct choice {
        cublasStatus_t status;
        cublasLtMatmulAlgo_t algorithm;
    };

    cublasStatus_t multiply_whole(const queue *q, const product &p);
    cublasStatus_t multiply_pieces(const queue *q, const product &whole);

    const cublas &library;
    void *sums;
    std::map<std::array<int64_t, 10>, choice> choices;
};

} // namespace pt
