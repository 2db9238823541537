/* NVIDIA's FP8 and FP4 types against ours, and what the stand-in for cuBLASLt refuses of them. */
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <cstdlib>

#include "base/minifloat.h"
#include "rules.h"
#include "standin/quantised_types.h"

/* The toolkit's host code stands for the instruction that the kernels use. Ties have at most five
 * bits, so this has each of them and its two neighbours. */
Test(quantised_types, our_casts_are_the_toolkits)
{
    for (uint32_t high = 0; high < 1 << 14; high++)
        for (const uint32_t low : {0, 1, (1 << 18) - 1}) {
            const float value = pt_f32_of_bits(high << 18 | low);
            cr_assert(pt_f32_to_minifloat(PT_E4M3, value) ==
                              __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3) &&
                          pt_f32_to_minifloat(PT_E5M2, value) ==
                              __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E5M2),
                      "%a", value);
        }
}

namespace
{

/* A product that is valid until a test changes it. */
struct problem {
    int types[4] = {CUDA_R_8F_E4M3, CUDA_R_8F_E5M2, CUDA_R_32F, CUDA_R_32F};
    int rows = 16, depth = 32, ld = 32;
    int32_t transpose = CUBLAS_OP_T, mode = standin::scalar_scale, bias_type = CUDA_R_16BF;
    cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
};

bool has_algorithm(void (*change)(problem &))
{
    problem p;
    change(p);
    cublasLtHandle_t handle = nullptr;
    cublasLtMatmulDesc_t how = nullptr;
    cublasLtMatmulPreference_t wish = nullptr;
    cublasLtMatrixLayout_t m[4] = {};
    cublasLtCreate(&handle);
    cublasLtMatmulDescCreate(&how, p.compute, CUDA_R_32F);
    const auto set = [&](int name, auto value) {
        cublasLtMatmulDescSetAttribute(how, cublasLtMatmulDescAttributes_t(name), &value,
                                       sizeof value);
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, p.transpose);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, p.bias_type);
    set(standin::a_scale_mode, p.mode);
    set(standin::b_scale_mode, p.mode);
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, on_gpu(128));
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, on_gpu(128));
    cublasLtMatmulPreferenceCreate(&wish);
    for (int i = 0; i < 4; i++)
        cublasLtMatrixLayoutCreate(&m[i], cudaDataType(p.types[i]), i < 2 ? p.depth : p.rows,
                                   i == 0 ? p.rows : 3, p.ld);
    cublasLtMatmulHeuristicResult_t found;
    int n_found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(handle, how, m[0], m[1], m[2],
                                                                 m[3], wish, 1, &found, &n_found);
    for (cublasLtMatrixLayout_t each : m)
        cublasLtMatrixLayoutDestroy(each);
    cublasLtMatmulPreferenceDestroy(wish);
    cublasLtMatmulDescDestroy(how);
    cublasLtDestroy(handle);
    return status == CUBLAS_STATUS_SUCCESS;
}

} // namespace

#define WITH(change) has_algorithm([]([[maybe_unused]] problem &p) { change; })

Test(quantised_types, the_stand_in_refuses_what_the_manual_rules_out, .init = cr_redirect_stderr)
{
    using namespace standin;
    setenv("STANDIN_SM", "100", 1);
    cr_expect(WITH());
    cr_expect(WITH(p.mode = scale_per_32));
    cr_expect(WITH(p.mode = scale_per_16; p.types[0] = p.types[1] = fp4_type));
    cr_expect_not(WITH(p.mode = scale_per_16));
    cr_expect_not(WITH(p.types[0] = p.types[1] = fp4_type));
    cr_expect_not(WITH(p.types[0] = CUDA_R_8F_E5M2));
    cr_expect_not(WITH(p.rows = 32; p.transpose = CUBLAS_OP_N));
    cr_expect_not(WITH(p.compute = CUBLAS_COMPUTE_32F_PEDANTIC));
    cr_expect_not(WITH(p.bias_type = CUDA_R_32F));
    cr_expect_not(WITH(p.rows = 18));
    cr_expect_not(WITH(p.depth = 24));
    cr_expect_not(WITH(p.ld = 40));
}

Test(quantised_types, the_stand_in_has_no_block_scales_on_hopper, .init = cr_redirect_stderr)
{
    cr_expect(WITH());
    cr_expect_not(WITH(p.mode = standin::scale_per_32));
}
