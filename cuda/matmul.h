/* Matrix products: cuBLASLt's where it takes the op, otherwise ours. */
#pragma once

#include <map>

#include "matmul_plan.h"

namespace pt
{

/* For one stream, since every product uses the same workspace. */
class matmul
{
  public:
    static constexpr int64_t sums_bytes = 16 << 20;
    static constexpr int64_t memory_bytes = cublas::workspace_bytes + sums_bytes;

    /* Borrows memory_bytes of device memory. */
    matmul(void *memory, bool quiet);
    ~matmul();

    pt_status open(pt_error *err);
    pt_status prepare(pt_matmul_op op, pt_error *err);
    pt_status launch(const queue &q, const pt_matmul_op &op, pt_error *err);

  private:
    /* Without a queue, these only choose algorithms. */
    pt_status multiply(const queue *q, const pt_matmul_op &op, pt_error *err);
    pt_status multiply_split_sum(const queue *q, const pt_matmul_op &op, pt_error *err);
    pt_status multiply_whole(const queue *q, const pt_matmul_op &op, pt_error *err);

    cublas library;
    void *sums; /* In fp32, for a product that is made in two parts and rounded once. */
    bool may_warn;
    std::map<matmul_plan::key, matmul_plan> plans;
};

} // namespace pt
