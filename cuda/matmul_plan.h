/* One kind of matrix product in cuBLASLt's terms, with the algorithm chosen for it. */
#pragma once

#include <array>

#include "cublas_library.h"

namespace pt
{

/* Owns what describes one product to cuBLASLt. */
struct descriptors {
    cublasLtMatmulDesc_t operation = nullptr;
    cublasLtMatrixLayout_t a = nullptr, b = nullptr, addend = nullptr, out = nullptr;
    cublasLtMatmulPreference_t preference = nullptr;

    descriptors() = default;
    descriptors(const descriptors &) = delete;
    descriptors &operator=(const descriptors &) = delete;
    ~descriptors();
};

class matmul_plan : descriptors
{
  public:
    /* All that the choice depends on: types, shapes, strides and alignments, but no address. */
    using key = std::array<int64_t, 27>;
    static key key_of(const pt_matmul_op &op);

    /* In a batch, each matrix of `op` is the first of a stack. There is no bias then. */
    matmul_plan(const cublas &library, const pt_matmul_op &op, int64_t batches = 1);

    /* CUBLAS_STATUS_NOT_SUPPORTED, from any of these, means that nothing is or would be queued. */
    cublasStatus_t status() const
    {
        return chosen;
    }
    cublasStatus_t launch(const cublas &library, const queue &q, const pt_matmul_op &op) const;
    /* Keeps the algorithm for an op that differs only in its matrices' rows, if it suits that. */
    cublasStatus_t resize(const cublas &library, const pt_matmul_op &op);

  private:
    cublasStatus_t set_rows(const pt_matmul_op &op);
    cublasStatus_t describe(const cublas &library, const pt_matmul_op &op);
    cublasStatus_t choose(const cublas &library, const pt_matmul_op &op);

    int64_t n_batches;
    cublasLtMatmulHeuristicResult_t choice = {};
    cublasStatus_t chosen;
};

} // namespace pt
