/* The stand-in for cuBLASLt computes what the manual says, and holds callers to their promises. */
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <cublasLt.h>
#include <vector>

#include "rules.h"

TestSuite(standin_cublaslt, .init = cr_redirect_stderr, .timeout = 120);

namespace
{

struct layout {
    int rows, cols, ld;
    cudaDataType type = CUDA_R_32F;
};

float *upload(const std::vector<float> &values)
{
    float *memory = on_gpu(values.size());
    cudaMemcpyAsync(memory, values.data(), 4 * values.size(), cudaMemcpyDefault, new_stream());
    cudaDeviceSynchronize();
    return memory;
}

/* D = transpose(A)·B + C + bias, which is right until a test changes it. */
struct product {
    layout of[4] = {{2, 2, 3}, {2, 2, 2}, {2, 2, 2}, {2, 2, 2}};
    float *a = upload({1, 2, -1, 3, 4}), *b = upload({5, 6, 7, 8}), *c = upload({0, 100, 200, 300});
    float *d = on_gpu(8), *bias = upload({1000, 2000});
    cudaDataType bias_type = CUDA_R_32F;
    float *workspace = on_gpu(2048);
    size_t promised_bytes = 4096, workspace_bytes = 4096;
    cudaStream_t stream = new_stream();

    cublasStatus_t run() const;
};

cublasStatus_t product::run() const
{
    cublasLtHandle_t handle = nullptr;
    cublasLtMatmulDesc_t how = nullptr;
    cublasLtMatmulPreference_t wish = nullptr;
    cublasLtMatrixLayout_t m[4] = {};
    cublasLtCreate(&handle);
    cublasLtMatmulDescCreate(&how, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    const auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
        cublasLtMatmulDescSetAttribute(how, name, &value, sizeof value);
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, bias_type);
    cublasLtMatmulPreferenceCreate(&wish);
    cublasLtMatmulPreferenceSetAttribute(wish, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                         &promised_bytes, sizeof promised_bytes);
    for (int i = 0; i < 4; i++)
        cublasLtMatrixLayoutCreate(&m[i], of[i].type, of[i].rows, of[i].cols, of[i].ld);

    cublasLtMatmulHeuristicResult_t found;
    int n_found = 0;
    const float one = 1;
    cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(handle, how, m[0], m[1], m[2], m[3],
                                                           wish, 1, &found, &n_found);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    if (status == CUBLAS_STATUS_SUCCESS)
        status = cublasLtMatmul(handle, how, &one, a, m[0], b, m[1], &one, c, m[2], d, m[3],
                                &found.algo, workspace, workspace_bytes, stream);
    for (cublasLtMatrixLayout_t each : m)
        cublasLtMatrixLayoutDestroy(each);
    cublasLtMatmulPreferenceDestroy(wish);
    cublasLtMatmulDescDestroy(how);
    cublasLtDestroy(handle);
    return status;
}

cublasStatus_t run_with(void (*change)(product &))
{
    product p;
    change(p);
    return p.run();
}

} // namespace

#define WITH(change) run_with([](product &p) { change; })

Test(standin_cublaslt, matrices_are_column_major_and_the_bias_is_a_column)
{
    const product p;
    assert_success(p.run());
    const float want[] = {1017, 2139, 1223, 2353};
    for (int i = 0; i < 4; i++)
        cr_expect_eq(value_at(p.d + i, p.stream), want[i]);
}

Test(standin_cublaslt, wrong_shapes_and_types_are_refused)
{
    const auto invalid = CUBLAS_STATUS_INVALID_VALUE, unsupported = CUBLAS_STATUS_NOT_SUPPORTED;
    cr_expect_eq(WITH(p.of[0].ld = 1), invalid);
    cr_expect_eq(WITH(p.of[0].rows = 3), invalid);
    cr_expect_eq(WITH(p.of[2].cols = 1), invalid);
    cr_expect_eq(WITH(p.c = p.d; p.of[2].ld = 3), invalid);
    cr_expect_eq(WITH(p.workspace_bytes = 256), invalid);
    cr_expect_eq(WITH(p.of[1].type = CUDA_R_16BF), unsupported);
    cr_expect_eq(WITH(p.of[2].type = CUDA_R_16BF), unsupported);
    cr_expect_eq(WITH(p.of[2].type = p.of[3].type = p.bias_type = CUDA_R_16BF), unsupported);
    cr_expect_eq(WITH(p.bias_type = CUDA_R_16BF), unsupported);
}

Test(standin_cublaslt, broken_promises_are_fatal)
{
    expect_death("D lacks the alignment of 256", [] { WITH(p.d += 4); });
    expect_death("bias lacks the alignment of 16", [] { WITH(p.bias = p.c + 1); });
    expect_death("workspace lacks the alignment", [] { WITH(p.workspace += 4); });
    expect_death("workspace overlaps", [] { WITH(p.d = p.workspace); });
    expect_death("A is not within", [] { WITH(p.of[0].ld = 4); });
    expect_death("B is not within", [] { WITH(p.b = pinned(64)); });
    expect_death("also a factor", [] { WITH(p.d = p.b); });
}
