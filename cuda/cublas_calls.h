/* Short forms of the calls that describe a product to cuBLASLt. */
#pragma once

#include "cublas_library.h"

#define CUBLAS_TRY(call)                                                                           \
    do {                                                                                           \
        cublasStatus_t tried_ = (call);                                                            \
        if (tried_ != CUBLAS_STATUS_SUCCESS)                                                       \
            return tried_;                                                                         \
    } while (0)

namespace pt
{

/* A single row's stride means nothing to us, but cuBLASLt checks it. */
inline int64_t leading_dimension(const pt_matrix &m)
{
    return m.rows == 1 ? pt_max(m.stride, m.cols) : m.stride;
}

inline cublasStatus_t lay_out(cublasLtMatrixLayout_t *layout, const pt_matrix &m)
{
    cudaDataType type = m.dtype == PT_F32   ? CUDA_R_32F
                        : m.dtype == PT_F16 ? CUDA_R_16F
                                            : CUDA_R_16BF;
    return cublasLtMatrixLayoutCreate(layout, type, m.cols, m.rows, leading_dimension(m));
}

template <typename T>
cublasStatus_t set(cublasLtMatmulDesc_t to, cublasLtMatmulDescAttributes_t name, T value)
{
    return cublasLtMatmulDescSetAttribute(to, name, &value, sizeof value);
}

template <typename T>
cublasStatus_t set(cublasLtMatmulPreference_t to, cublasLtMatmulPreferenceAttributes_t name,
                   T value)
{
    return cublasLtMatmulPreferenceSetAttribute(to, name, &value, sizeof value);
}

template <typename T>
cublasStatus_t set(cublasLtMatrixLayout_t to, cublasLtMatrixLayoutAttribute_t name, T value)
{
    return cublasLtMatrixLayoutSetAttribute(to, name, &value, sizeof value);
}

/* Creates a preference for algorithms that repeat their bits. The caller destroys it, even after a
 * failure. */
inline cublasStatus_t prefer_exact_sums(cublasLtMatmulPreference_t *preference)
{
    CUBLAS_TRY(cublasLtMatmulPreferenceCreate(preference));
    CUBLAS_TRY(set<uint64_t>(*preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                             cublas::workspace_bytes));
    /* A split sum is kept in fp32 and added up by a second kernel: no atomics, one rounding. */
    return set<uint32_t>(*preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                         CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
}

} // namespace pt
