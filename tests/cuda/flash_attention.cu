/* Our flash kernels against the plain ones, which tests/device holds to a scalar reference. The
 * stand-ins run the form that uses mma.sync. */
#include <criterion/criterion.h>

#include "attention_trial.h"
#include "rules.h"

namespace
{

struct shape {
    int64_t n_queries, n_keys, head_width, value_width;
    int64_t n_sequences = 1, n_heads = 2, n_kv_heads = 1;
    int64_t window = 0;
    bool has_documents = false;
    float dropout = 0;
    pt_dtype dtype = PT_BF16;
    float cap = 0;
    bool mask_by_document = false;
};

/* The trial places the operands, with k and v side by side. */
pt_attention_op op_of(const shape &s)
{
    auto matrix = [&](int64_t length, int64_t cols) {
        return pt_matrix_of(nullptr, s.dtype, s.n_sequences * length, cols);
    };
    pt_attention_op op = {};
    pt_matrix both = matrix(s.n_keys, s.n_kv_heads * (s.head_width + s.value_width));
    op.dq = op.q = matrix(s.n_queries, s.n_heads * s.head_width);
    op.dout = op.out = matrix(s.n_queries, s.n_heads * s.value_width);
    op.dk = op.k = pt_matrix_cols(both, 0, s.n_kv_heads * s.head_width);
    op.dv = op.v = pt_matrix_cols(both, 0, s.n_kv_heads * s.value_width);
    op.n_queries = s.n_queries;
    op.n_keys = s.n_keys;
    op.head_width = s.head_width;
    op.value_width = s.value_width;
    op.first_head = 3;
    op.scale = 0.2f;
    op.mask = {s.dropout, 5};
    op.window = s.window;
    op.has_documents = s.has_documents;
    op.cap = s.cap;
    op.mask_by_document = s.mask_by_document;
    return op;
}

void expect_agreement(std::initializer_list<shape> shapes)
{
    pt::queue q = {new_stream(), 1};
    cudaDeviceProp gpu;
    assert_success(cudaGetDeviceProperties(&gpu, 0));
    for (const shape &s : shapes)
        for (pt_op_kind kind : {PT_OP_ATTENTION, PT_OP_ATTENTION_BACKWARD}) {
            pt_op op = {kind};
            op.attention = op_of(s);
            std::unique_ptr<pt::attention_plan> plan;
            pt_error objection = {}, err = {};
            cr_assert_eq(pt::flash_library(gpu)->plan(&plan, op, &err), PT_OK, "%s", err.message);
            cr_assert_eq(pt::try_attention_plan(q, op, *plan, nullptr, true, &objection, &err),
                         PT_OK, "%s", err.message);
            cr_expect_str_empty(objection.message, "shape %td, %s: %s", &s - shapes.begin(),
                                pt_op_name(kind), objection.message);
        }
}

} // namespace

Test(flash_attention, heads_of_each_tiling_agree_whole_or_padded)
{
    expect_agreement({{200, 200, 64, 64},
                      {70, 70, 8, 40, 2},
                      {140, 140, 128, 128},
                      {70, 70, 80, 72},
                      {70, 70, 192, 128},
                      {70, 70, 256, 256},
                      {70, 70, 24, 136}});
}

Test(flash_attention, every_width_fits_the_card_with_the_least_shared_memory)
{
    setenv("STANDIN_SM", "89", 1);
    expect_agreement({{40, 40, 64, 64},
                      {40, 40, 128, 128},
                      {40, 40, 192, 128},
                      {70, 90, 256, 256, 1, 2, 1, 50, true, 0.2f}});
}

Test(flash_attention, fp16_agrees)
{
    expect_agreement({{70, 70, 64, 64, 1, 2, 1, 0, false, 0, PT_F16},
                      {40, 70, 192, 128, 1, 2, 1, 30, true, 0.2f, PT_F16}});
}

Test(flash_attention, later_queries_and_short_sequences_agree)
{
    expect_agreement({{70, 301, 16, 16}, {1, 129, 16, 16}, {2, 2, 16, 16, 9}, {64, 128, 96, 96}});
}

Test(flash_attention, windows_agree_and_keys_that_none_sees_get_no_gradient)
{
    expect_agreement({{300, 300, 16, 16, 1, 2, 1, 130},
                      {150, 150, 16, 16, 1, 2, 1, 2},
                      {70, 400, 72, 72, 1, 2, 1, 65}});
}

Test(flash_attention, documents_agree)
{
    expect_agreement({{400, 400, 16, 16, 2, 2, 2, 0, true}, {130, 390, 72, 72, 1, 2, 1, 90, true}});
}

Test(flash_attention, dropout_draws_the_masks_of_the_plain_kernels)
{
    expect_agreement({{140, 140, 16, 16, 2, 4, 2, 0, false, 0.3f},
                      {70, 200, 128, 128, 1, 2, 1, 100, true, 0.1f},
                      {70, 70, 256, 256, 1, 2, 1, 0, false, 0.5f}});
}

/* The trial's scores deviate by 1.5, so a cap of 2 bends most of them. */
Test(flash_attention, a_cap_agrees_in_each_tiling)
{
    expect_agreement({{140, 140, 16, 16, 1, 2, 1, 0, false, 0, PT_BF16, 2},
                      {70, 140, 128, 128, 1, 2, 1, 50, true, 0.2f, PT_F16, 2},
                      {40, 40, 192, 128, 1, 2, 1, 0, false, 0, PT_BF16, 2},
                      {70, 70, 256, 256, 1, 2, 1, 30, false, 0, PT_BF16, 50}});
}

Test(flash_attention, dropout_counts_columns_from_each_documents_start_where_asked)
{
    expect_agreement({{200, 200, 16, 16, 2, 2, 1, 0, true, 0.3f, PT_BF16, 0, true},
                      {70, 150, 72, 72, 1, 2, 1, 0, true, 0.3f, PT_BF16, 2, true}});
}

Test(flash_attention, query_heads_that_share_keys_agree_however_their_blocks_split_them)
{
    expect_agreement(
        {{70, 70, 16, 16, 2, 12, 2}, {70, 70, 32, 16, 1, 7, 1}, {8, 200, 16, 16, 1, 4, 1}});
}
