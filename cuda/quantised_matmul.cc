/* As in matmul_plan.cc, cuBLASLt's A is our b and its B our a. Both sum along their rows, which is
 * the "TN" form that its FP8 and FP4 kernels need. Their fast accumulation is off by default. */
#include "quantised_matmul.h"

#include "cublas_calls.h"
#include "kernels/quantised_product.h"

extern "C" {
#include "device/quantised_math.h"
}

#define HAS_BLOCK_SCALES (CUBLAS_VERSION >= 120800)

namespace pt
{
namespace
{

constexpr int alignment = 16;

/* Some rows of an operand. */
struct factor {
    pt_minifloat code;
    const void *codes, *scales;
    const float *matrix_scale;
};

/* Returns the rows from `first` on, which must start a tile. */
factor rows_from(const pt_quantised &m, int64_t first)
{
    pt_quantised_parts parts = pt_quantised_parts_of(m);
    void *blocks = pt_offset(parts.block_scales, first * parts.row_blocks);
    return {.code = m.format.code,
            .codes = pt_offset(parts.codes, first * parts.row_bytes),
            .scales = m.format.scaling == PT_TENSOR_SCALE ? parts.tail : blocks,
            .matrix_scale = parts.tail};
}

bool is_aligned(const void *address)
{
    return reinterpret_cast<uintptr_t>(address) % alignment == 0;
}

bool has_aligned_rows(const pt_matrix &m)
{
    return is_aligned(m.data) && m.stride >= m.cols &&
           m.stride * pt_dtype_bytes(m.dtype) % alignment == 0;
}

/* The types are those of the tables under cublasLtMatmul in the cuBLAS manual, where an fp32 output
 * has no fp32 bias. */
bool can_write_output(const pt_quantised_matmul_op &op)
{
    pt_dtype type = op.out.dtype;
    return op.out.cols % alignment == 0 && has_aligned_rows(op.out) &&
           (!op.addend.rows || (op.addend.dtype == type && has_aligned_rows(op.addend))) &&
           (!op.bias.rows || (op.bias.dtype == type && type != PT_F32 && is_aligned(op.bias.data)));
}

/* An absent operand stays absent. */
pt_matrix block_of(const pt_matrix &m, int64_t row, int64_t col, int64_t rows, int64_t cols)
{
    return m.rows ? pt_matrix_cols(pt_matrix_rows(m, row, rows), col, cols) : m;
}

cublasStatus_t launched(cudaError_t result)
{
    return result == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

cublasStatus_t lay_out_codes(cublasLtMatrixLayout_t *layout, pt_minifloat code, int64_t rows,
                             int64_t depth)
{
    cudaDataType type = code == PT_E4M3 ? CUDA_R_8F_E4M3 : CUDA_R_8F_E5M2;
#if HAS_BLOCK_SCALES
    type = code == PT_E2M1 ? CUDA_R_4F_E2M1 : type;
#endif
    return cublasLtMatrixLayoutCreate(layout, type, depth, rows, depth);
}

cublasStatus_t choose(const cublas &library, descriptors &d, cublasLtMatmulAlgo_t *algorithm)
{
    CUBLAS_TRY(prefer_exact_sums(&d.preference));
    for (auto name :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
        CUBLAS_TRY(set<uint32_t>(d.preference, name, alignment));
    cublasLtMatmulHeuristicResult_t found = {};
    int n_found = 0;
    CUBLAS_TRY(cublasLtMatmulAlgoGetHeuristic(library.handle, d.operation, d.b, d.a, d.addend,
                                              d.out, d.preference, 1, &found, &n_found));
    *algorithm = found.algo;
    return n_found ? found.state : CUBLAS_STATUS_NOT_SUPPORTED;
}

} // namespace

unsigned quantised_scalings(int sm)
{
    size_t version = cublasLtGetVersion();
    bool has_tensor = sm >= 90 || (sm == 89 && version >= 120103);
    bool has_blocks = HAS_BLOCK_SCALES && sm >= 100 && version >= 120800;
    return (has_tensor ? 1U << PT_TENSOR_SCALE : 0) |
           (has_blocks ? 1U << PT_MX_SCALES | 1U << PT_NV_SCALES : 0);
}

struct quantised_matmul::product {
    pt_quantised_matmul_op
        op; /* Its output may be part of the whole, from these rows of a and b. */
    factor a, b;
    product_weights *weights;

    pt_scaling scaling() const
    {
        return op.a.format.scaling;
    }
    /* cuBLASLt wants a C even where beta is 0. */
    const pt_matrix &addend() const
    {
        return op.addend.rows ? op.addend : op.out;
    }
    cublasStatus_t describe(descriptors &d) const;
    cublasStatus_t point(descriptors &d, const void *a_scales, const void *b_scales,
                         const void *bias) const;
};

cublasStatus_t quantised_matmul::product::describe(descriptors &d) const
{
    CUBLAS_TRY(cublasLtMatmulDescCreate(&d.operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    CUBLAS_TRY(set<int32_t>(d.operation, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T));
#if HAS_BLOCK_SCALES
    int32_t mode = scaling() == PT_NV_SCALES ? CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3
                                             : CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0;
    if (scaling() != PT_TENSOR_SCALE) {
        CUBLAS_TRY(set(d.operation, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, mode));
        CUBLAS_TRY(set(d.operation, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode));
    }
#endif
    if (scaling() == PT_NV_SCALES)
        CUBLAS_TRY(set<int32_t>(d.operation, CUBLASLT_MATMUL_DESC_POINTER_MODE,
                                CUBLASLT_POINTER_MODE_DEVICE));
    if (op.bias.rows)
        CUBLAS_TRY(
            set<uint32_t>(d.operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS));
    int64_t depth = pt_quantised_padded(op.a.cols);
    CUBLAS_TRY(lay_out_codes(&d.a, a.code, op.out.rows, depth));
    CUBLAS_TRY(lay_out_codes(&d.b, b.code, op.out.cols, depth));
    CUBLAS_TRY(lay_out(&d.addend, addend()));
    return lay_out(&d.out, op.out);
}

cublasStatus_t quantised_matmul::product::point(descriptors &d, const void *a_scales,
                                                const void *b_scales, const void *bias) const
{
    if (op.bias.rows)
        CUBLAS_TRY(set(d.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias));
    CUBLAS_TRY(set(d.operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, b_scales));
    return set(d.operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, a_scales);
}

/* CUBLAS_STATUS_NOT_SUPPORTED means that the output has not been touched. */
cublasStatus_t quantised_matmul::multiply_whole(const queue *q, const product &p)
{
    const pt_quantised_matmul_op &op = p.op;
    /* Descriptors are not kept: they are cheap to make, and an expert's rows differ from one
     * product to the next. */
    descriptors d;
    CUBLAS_TRY(p.describe(d));
    auto [entry, is_new] = choices.try_emplace(
        {p.scaling(), p.a.code, p.b.code, pt_quantised_padded(op.a.cols), op.out.rows, op.out.cols,
         op.out.dtype, op.out.stride, p.addend().stride, op.bias.rows});
    choice &chosen = entry->second;
    if (is_new) {
        /* The heuristic reads alignments off these addresses. */
        void *least_aligned = pt_offset(library.workspace, alignment);
        chosen.status = p.point(d, library.workspace, library.workspace, least_aligned);
        if (chosen.status == CUBLAS_STATUS_SUCCESS)
            chosen.status = choose(library, d, &chosen.algorithm);
    }
    if (!q || chosen.status != CUBLAS_STATUS_SUCCESS)
        return chosen.status;

    CUBLAS_TRY(p.point(d, p.a.scales, p.b.scales, op.bias.data));
    const product_weights on_host = {.alpha = 1, .beta = op.addend.rows ? 1.0f : 0.0f},
                          *weights = &on_host;
    if (p.scaling() == PT_NV_SCALES) {
        weights = p.weights;
        CUBLAS_TRY(
            launched(set_weights(*q, p.weights, p.a.matrix_scale, p.b.matrix_scale, on_host.beta)));
    }
    const void *c = p.addend().data;
    return cublasLtMatmul(library.handle, d.operation, &weights->alpha, p.b.codes, d.b, p.a.codes,
                          d.a, &weights->beta, c, c == op.out.data ? d.out : d.addend, op.out.data,
                          d.out, &chosen.algorithm, library.workspace, cublas::workspace_bytes,
                          q->stream);
}

/* The operands are padded, so the sums can be too. */
cublasStatus_t quantised_matmul::multiply_pieces(const queue *q, const product &whole)
{
    const pt_quantised_matmul_op &op = whole.op;
    for (int64_t row = 0; row < op.out.rows; row += piece_side)
        for (int64_t col = 0; col < op.out.cols; col += piece_side) {
            int64_t rows = pt_min(piece_side, op.out.rows - row);
            int64_t cols = pt_min(piece_side, op.out.cols - col);
            pt_matrix padded = pt_matrix_of(sums, PT_F32, pt_round_up(rows, alignment),
                                            pt_round_up(cols, alignment));
            CUBLAS_TRY(multiply_whole(q, {.op = {padded, op.a, op.b},
                                          .a = rows_from(op.a, row),
                                          .b = rows_from(op.b, col),
                                          .weights = whole.weights}));
            pt_quantised_matmul_op piece = op;
            piece.out = block_of(op.out, row, col, rows, cols);
            piece.addend = block_of(op.addend, row, col, rows, cols);
            piece.bias = block_of(op.bias, 0, col, 1, cols);
            if (q)
                CUBLAS_TRY(launched(finish_product(*q, piece, padded)));
        }
    return CUBLAS_STATUS_SUCCESS;
}

pt_status quantised_matmul::multiply(const queue *q, const pt_op &op, pt_error *err)
{
    pt_quantised_matmul_op m = op.quantised_matmul;
    if (!m.out.rows || !m.out.cols)
        return PT_OK;
    if (!q)
        /* The operands are assumed to be aligned. */
        m.out.data = m.addend.data = m.bias.data = nullptr;
    product whole = {.op = m,
                     .a = rows_from(m.a, 0),
                     .b = rows_from(m.b, 0),
                     .weights = static_cast<product_weights *>(op.workspace)};
    cublasStatus_t status =
        can_write_output(m) ? multiply_whole(q, whole) : CUBLAS_STATUS_NOT_SUPPORTED;
    if (status == CUBLAS_STATUS_NOT_SUPPORTED)
        status = multiply_pieces(q, whole);
    if (status == CUBLAS_STATUS_SUCCESS)
        return PT_OK;
    return pt_fail(
        err, PT_ERR_RUN,
        "CUDA's cuBLASLt failed to multiply %lld x %lld by %lld x %lld in %s into %s: %s",
        (long long)m.out.rows, (long long)m.a.cols, (long long)m.a.cols, (long long)m.out.cols,
        pt_scaling_name(whole.scaling()), pt_dtype_name(m.out.dtype),
        cublasLtGetStatusString(status));
}

} // namespace pt
