/* cuBLASLt is column-major, so it sees each of our matrices as its transpose. We therefore ask for
 * outᵀ = bᵀ·aᵀ: its A is our b, its B our a, and its bias runs along our rows, as ours does. */
#include "matmul_plan.h"

#include "cublas_calls.h"

namespace pt
{
namespace
{

/* The fastest kernels need 16 bytes. Claiming no more gives all such addresses the same algorithm,
 * and so the same bits. */
uint32_t alignment_of(const void *address, int64_t stride_bytes)
{
    uint64_t bits = reinterpret_cast<uintptr_t>(address) | stride_bytes | 16;
    return bits & -bits;
}

uint32_t alignment_of(const pt_matrix &m)
{
    return alignment_of(m.data, leading_dimension(m) * pt_dtype_bytes(m.dtype));
}

/* cuBLASLt wants a C even where beta is 0. */
const pt_matrix &addend_of(const pt_matmul_op &op)
{
    return op.addend.rows ? op.addend : op.out;
}

/* The types are those of the table under cublasLtMatmul in the cuBLAS manual. */
bool has_listed_types(const pt_matmul_op &op)
{
    return (op.out.dtype == op.a.dtype || op.out.dtype == PT_F32) &&
           addend_of(op).dtype == op.out.dtype && (!op.bias.rows || op.bias.dtype == op.out.dtype);
}

cublasStatus_t stack(cublasLtMatrixLayout_t layout, const pt_matrix &m, int64_t n_batches)
{
    CUBLAS_TRY(set<uint64_t>(layout, CUBLASLT_MATRIX_LAYOUT_COLS, m.rows));
    if (n_batches == 1)
        return CUBLAS_STATUS_SUCCESS;
    CUBLAS_TRY(set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(n_batches)));
    return set<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, m.rows * m.stride);
}

} // namespace

matmul_plan::key matmul_plan::key_of(const pt_matmul_op &op)
{
    key facts = {op.transpose_a, op.transpose_b};
    int n = 2;
    pt_matrix bias = op.bias;
    bias.stride = bias.cols = 0; /* Only the bias's address needs aligning. */
    for (const pt_matrix &m : {op.out, op.a, op.b, op.addend, bias})
        for (int64_t fact : {int64_t{m.dtype}, m.rows, m.cols, m.stride, int64_t{alignment_of(m)}})
            facts[n++] = m.rows ? fact : 0;
    return facts;
}

matmul_plan::matmul_plan(const cublas &library, const pt_matmul_op &op, int64_t batches)
    : n_batches(batches)
{
    chosen = has_listed_types(op) ? describe(library, op) : CUBLAS_STATUS_NOT_SUPPORTED;
    if (chosen == CUBLAS_STATUS_SUCCESS)
        chosen = choose(library, op);
}

descriptors::~descriptors()
{
    if (preference)
        cublasLtMatmulPreferenceDestroy(preference);
    for (cublasLtMatrixLayout_t layout : {a, b, addend, out})
        if (layout)
            cublasLtMatrixLayoutDestroy(layout);
    if (operation)
        cublasLtMatmulDescDestroy(operation);
}

cublasStatus_t matmul_plan::describe(const cublas &library, const pt_matmul_op &op)
{
    /* The pedantic form keeps fp32 out of TF32 and of emulation, whatever the environment says. */
    CUBLAS_TRY(cublasLtMatmulDescCreate(
        &operation, op.a.dtype == PT_F32 ? CUBLAS_COMPUTE_32F_PEDANTIC : CUBLAS_COMPUTE_32F,
        CUDA_R_32F));
    CUBLAS_TRY(set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA,
                            op.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N));
    CUBLAS_TRY(set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB,
                            op.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N));
    if (op.bias.rows) {
        CUBLAS_TRY(set<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS));
        /* The heuristic reads the bias's alignment off its address. */
        CUBLAS_TRY(set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                       pt_offset(library.workspace, alignment_of(op.bias.data, 0))));
    }
    CUBLAS_TRY(lay_out(&a, op.a));
    CUBLAS_TRY(lay_out(&b, op.b));
    CUBLAS_TRY(lay_out(&addend, addend_of(op)));
    CUBLAS_TRY(lay_out(&out, op.out));
    return set_rows(op);
}

cublasStatus_t matmul_plan::set_rows(const pt_matmul_op &op)
{
    CUBLAS_TRY(stack(a, op.a, n_batches));
    CUBLAS_TRY(stack(b, op.b, n_batches));
    CUBLAS_TRY(stack(addend, addend_of(op), n_batches));
    return stack(out, op.out, n_batches);
}

cublasStatus_t matmul_plan::resize(const cublas &library, const pt_matmul_op &op)
{
    CUBLAS_TRY(chosen);
    CUBLAS_TRY(set_rows(op));
    cublasLtMatmulHeuristicResult_t fit = {};
    cublasStatus_t status =
        cublasLtMatmulAlgoCheck(library.handle, operation, b, a, addend, out, &choice.algo, &fit);
    bool suits = status == CUBLAS_STATUS_SUCCESS && fit.workspaceSize <= cublas::workspace_bytes;
    return suits ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t matmul_plan::choose(const cublas &library, const pt_matmul_op &op)
{
    CUBLAS_TRY(prefer_exact_sums(&preference));
    CUBLAS_TRY(set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(op.b)));
    CUBLAS_TRY(set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(op.a)));
    CUBLAS_TRY(
        set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(addend_of(op))));
    CUBLAS_TRY(set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(op.out)));
    int n_found = 0;
    CUBLAS_TRY(cublasLtMatmulAlgoGetHeuristic(library.handle, operation, b, a, addend, out,
                                              preference, 1, &choice, &n_found));
    return n_found ? choice.state : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t matmul_plan::launch(const cublas &library, const queue &q,
                                   const pt_matmul_op &op) const
{
    CUBLAS_TRY(chosen);
    if (op.bias.rows)
        CUBLAS_TRY(set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, op.bias.data));
    const float alpha = pt_scale_of(op.scale), beta = op.addend.rows ? 1 : 0;
    const void *c = addend_of(op).data;
    /* In place, the manual asks for the very same descriptor. */
    return cublasLtMatmul(library.handle, operation, &alpha, op.b.data, b, op.a.data, a, &beta, c,
                          c == op.out.data ? out : addend, op.out.data, out, &choice.algo,
                          library.workspace, cublas::workspace_bytes, q.stream);
}

} // namespace pt
