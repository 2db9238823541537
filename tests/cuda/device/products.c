/* Matrix products on the CUDA device. The operands are small whole numbers, so every sum is exact
 * in fp32 and the one rounding allowed leaves a single right answer. */
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <stdlib.h>

#include "base/count.h"
#include "cuda/device/gpu.h"
#include "cuda/standin/standin.h"
#include "support/files.h"
#include "support/process.h"

enum { POOL_BYTES = 4 << 20 };

static gpu g;
static char *pool, *before, *after;
static int64_t n_used, n_draws;

static void open_pools(void)
{
    g = open_gpu(0);
    pool = take(&g, PT_DEVICE_MEMORY, POOL_BYTES);
    before = take(&g, PT_STAGING_MEMORY, POOL_BYTES);
    after = take(&g, PT_STAGING_MEMORY, POOL_BYTES);
}

static void close_pools(void)
{
    g.api->close(g.device);
}

TestSuite(products, .fini = close_pools, .timeout = 120);

static int64_t draw(int64_t bound)
{
    return (int64_t)(pt_random_at(1, n_draws++) % bound);
}

/* Fills the gaps between rows too, which no product may change. */
static pt_matrix operand(pt_dtype dtype, int64_t rows, int64_t cols, bool aligned)
{
    int64_t stride = aligned ? pt_round_up(cols, 8) : cols + draw(3), skip = aligned ? 0 : draw(3);
    int64_t count = skip + rows * stride, size = pt_dtype_bytes(dtype);
    cr_assert_leq(n_used + count * size, POOL_BYTES);
    for (int64_t i = 0; i < count; i++)
        pt_dtype_store(dtype, before + n_used, i, draw(31) - 15);
    pt_matrix m = {pool + n_used + skip * size, dtype, rows, cols, stride};
    n_used += pt_round_up(count * size, 16);
    return m;
}

static char *on_host(pt_matrix m)
{
    return before + ((char *)m.data - pool);
}

static double element(pt_matrix m, bool transposed, int64_t row, int64_t col)
{
    int64_t at = transposed ? col * m.stride + row : row * m.stride + col;
    return m.rows ? pt_dtype_load(m.dtype, on_host(m), at) : 0;
}

static void multiply_on_host(const pt_matmul_op *op)
{
    for (int64_t i = 0; i < op->out.rows; i++)
        for (int64_t j = 0; j < op->out.cols; j++) {
            double sum = element(op->bias, false, 0, j) + element(op->addend, false, i, j);
            for (int64_t k = 0; k < (op->transpose_a ? op->a.rows : op->a.cols); k++)
                sum +=
                    element(op->a, op->transpose_a, i, k) * element(op->b, op->transpose_b, k, j);
            pt_dtype_store(op->out.dtype, on_host(op->out), i * op->out.stride + j, sum);
        }
}

static bool is_right(pt_stream *stream, pt_matmul_op product)
{
    pt_op op = {PT_OP_MATMUL, .matmul = product};
    assert_ok(g.api->prepare(g.device, &op, &g.err), g.err);
    transfer(stream, pool, before, n_used);
    pt_launch(stream, &op);
    transfer(stream, after, pool, n_used);
    assert_ok(finish(&g, stream), g.err);
    multiply_on_host(&product);
    bool right = memcmp(before, after, n_used) == 0;
    n_used = 0;
    return right;
}

static pt_matmul_op plain(pt_dtype in, pt_dtype out, const int64_t mnk[3], bool transpose_a,
                          bool transpose_b, bool aligned)
{
    int64_t m = mnk[0], n = mnk[1], k = mnk[2];
    pt_matmul_op op = {.transpose_a = transpose_a, .transpose_b = transpose_b};
    op.out = operand(out, m, n, aligned);
    op.a = operand(in, transpose_a ? k : m, transpose_a ? m : k, aligned);
    op.b = operand(in, transpose_b ? n : k, transpose_b ? k : n, aligned);
    return op;
}

static pt_dtype draw_type(void)
{
    return (pt_dtype[]){PT_F32, PT_BF16, PT_F16}[draw(3)];
}

Test(products, are_exact_for_any_types_shapes_and_alignments)
{
    open_pools();
    const int64_t shapes[][3] = {{1, 1, 1},    {1, 9, 40},   {67, 1, 33},  {16, 72, 8},
                                 {1027, 8, 8}, {3, 1029, 5}, {9, 8, 1031}, {1025, 3, 17}};
    for (int i = 0; i < 640; i++) {
        bool aligned = draw(3), transpose_a = draw(2), transpose_b = draw(2);
        pt_dtype in = draw_type(), out = draw(2) ? in : draw_type();
        pt_matmul_op op =
            plain(in, out, shapes[i % PT_LENGTH(shapes)], transpose_a, transpose_b, aligned);
        if (draw(2))
            op.bias = operand(draw(4) ? out : draw_type(), 1, op.out.cols, draw(2));
        if (draw(2))
            op.addend = op.out;
        if (!draw(4))
            op.addend = operand(draw(4) ? out : draw_type(), op.out.rows, op.out.cols, aligned);
        cr_assert(is_right(draw(16) ? g.main : g.side, op), "product %d", i);
    }
}

static void check_ragged_head(pt_dtype dtype)
{
    open_pools();
    const int64_t tokens = 5, hidden = 16, words = 1033;
    pt_matmul_op logits =
        plain(dtype, dtype, (int64_t[]){tokens, words, hidden}, false, true, true);
    cr_expect(is_right(g.main, logits));
    pt_matmul_op dweight =
        plain(dtype, PT_F32, (int64_t[]){words, hidden, tokens}, true, false, true);
    dweight.addend = dweight.out;
    cr_expect(is_right(g.main, dweight));
    cr_expect_eq(standin_count().kernels, 0);
    pt_matmul_op dx = plain(dtype, dtype, (int64_t[]){tokens, hidden, words}, false, false, true);
    cr_expect(is_right(g.main, dx));
    cr_expect_eq(standin_count().products, 6);
    cr_expect_eq(standin_count().kernels, 1); /* The one kernel rounds dx. */
}

Test(products, of_a_head_with_a_ragged_vocabulary_stay_on_cublaslt_in_two_parts)
{
    check_ragged_head(PT_BF16);
}

Test(products, in_fp16_are_cut_as_those_in_bf16_are)
{
    check_ragged_head(PT_F16);
}

Test(products, in_fp32_keep_all_their_bits)
{
    open_pools();
    pt_matrix x = new_cell(&g), one = new_cell(&g), y = new_cell(&g);
    set_cell(g.main, x, 1 + 0x1p-23f);
    set_cell(g.main, one, 1);
    pt_launch(g.main, &(pt_op){PT_OP_MATMUL, .matmul = {.out = y, .a = x, .b = one}});
    cr_expect_eq(read_cell(&g, y), 1 + 0x1p-23f);
    cr_expect_eq(standin_count().products, 1);
}

Test(products, that_cublaslt_has_no_algorithm_for_run_on_our_kernel)
{
    setenv("STANDIN_FAIL", "cublasLtMatmulAlgoGetHeuristic:1", 1);
    open_pools();
    cr_expect(is_right(g.main, plain(PT_F32, PT_F32, (int64_t[]){8, 8, 8}, false, true, true)));
    cr_expect_eq(standin_count().products, 0);
}

Test(products, that_are_large_and_slow_get_one_warning, .init = cr_redirect_stderr)
{
    open_pools();
    for (int64_t side = 8; side <= 4096; side *= 8) {
        pt_matrix fp32 = pt_matrix_of(NULL, PT_F32, side, side), bf16 = fp32;
        bf16.dtype = PT_BF16;
        pt_op op = {PT_OP_MATMUL, .matmul = {.out = bf16, .a = fp32, .b = fp32}};
        assert_ok(g.api->prepare(g.device, &op, &g.err), g.err);
    }
    fflush(stderr);
    cr_expect_stderr_eq_str("warning: cuBLASLt cannot multiply 512 x 512 by 512 x 512 in fp32 into "
                            "bf16, so a much slower kernel takes such products\n");
}
