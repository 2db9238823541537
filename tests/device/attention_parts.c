/* Attention over some of the queries or some of the heads, against attention over them all. */
#include <criterion/criterion.h>

#include "device/judge.h"
#include "device/reference.h"

enum { LENGTH = 200, N_HEADS = 4, GROUP = 2, WIDTH = 24, VALUE_WIDTH = 16 };

/* Positions from `first` to `end`, and the heads that one head of keys serves. */
typedef struct {
    int64_t first, end, kv_head;
} part;

static pt_attention_op with_outputs(trial *t, pt_attention_op op)
{
    op.out = trial_output(t, PT_F32, op.dout.rows, op.dout.cols);
    op.log_sum_exp = trial_bytes(t, op.n_queries * N_HEADS * 4);
    op.dq = trial_output(t, PT_F32, op.q.rows, op.q.cols);
    op.dk = trial_output(t, PT_F32, op.k.rows, op.k.cols);
    op.dv = trial_output(t, PT_F32, op.v.rows, op.v.cols);
    return op;
}

static void build_whole(trial *t)
{
    pt_attention_op op = {.n_queries = LENGTH,
                          .n_keys = LENGTH,
                          .head_width = WIDTH,
                          .value_width = VALUE_WIDTH,
                          .scale = 0.6f};
    int64_t *places = trial_bytes(t, LENGTH * sizeof *places);
    for (int i = 0; i < LENGTH; i++)
        places[i] = 7 * LENGTH + i;
    op.mask = (pt_mask){0.3f, t->seed, places};
    op.q = trial_input(t, PT_F32, LENGTH, N_HEADS * WIDTH);
    op.k = trial_input(t, PT_F32, LENGTH, N_HEADS / GROUP * WIDTH);
    op.v = trial_input(t, PT_F32, LENGTH, N_HEADS / GROUP * VALUE_WIDTH);
    op.dout = trial_input(t, PT_F32, LENGTH, N_HEADS * VALUE_WIDTH);
    t->ops[0].attention = with_outputs(t, op);
}

static pt_matrix cut(pt_matrix m, int64_t first, part of)
{
    int64_t cols = m.cols / (N_HEADS / GROUP);
    return pt_matrix_cols(pt_matrix_rows(m, first, of.end - first), of.kv_head * cols, cols);
}

static pt_attention_op restricted(pt_attention_op op, part to)
{
    op.n_queries = to.end - to.first;
    op.n_keys = to.end;
    op.first_head = to.kv_head * GROUP;
    op.mask.places += to.first;
    op.q = cut(op.q, to.first, to);
    op.k = cut(op.k, 0, to);
    op.v = cut(op.v, 0, to);
    op.dout = cut(op.dout, to.first, to);
    return op;
}

static void check_part(pt_device *device, part p)
{
    trial t = trial_build(&(op_case){"parts", build_whole, 1}, 0, ALL_F32, false);
    pt_attention_op whole = t.ops[0].attention, some = with_outputs(&t, restricted(whole, p));
    /* So that the other queries add nothing to the gradients of keys and values. */
    for (int64_t row = 0; row < LENGTH; row++)
        for (int64_t col = 0; col < whole.dout.cols && (row < p.first || row >= p.end); col++)
            put(whole.dout, row, col, 0);
    for (pt_op_kind kind = PT_OP_ATTENTION; kind <= PT_OP_ATTENTION_BACKWARD; kind++) {
        run_on(device, (pt_op){kind, .attention = whole});
        run_on(device, (pt_op){kind, .attention = some});
    }
    pt_matrix sums = pt_matrix_of(whole.log_sum_exp, PT_F32, N_HEADS, LENGTH);
    sums = pt_matrix_cols(pt_matrix_rows(sums, some.first_head, GROUP), p.first, some.n_queries);
    expect_close(pt_matrix_of(some.log_sum_exp, PT_F32, GROUP, some.n_queries), sums, 0, "sums");
    expect_close(some.out, cut(whole.out, p.first, p), 0, "out");
    expect_close(some.dq, cut(whole.dq, p.first, p), 0, "dq");
    expect_close(some.dk, cut(whole.dk, 0, p), 0, "dk");
    expect_close(some.dv, cut(whole.dv, 0, p), 0, "dv");
    trial_free(&t);
}

Test(attention_parts, give_the_bits_of_the_square_call_dropout_included)
{
    const part parts[] = {{0, 50, 0}, {50, 100, 1}, {64, 128, 0}, {63, 200, 1}, {199, 200, 1}};
    pt_device *device = open_cpu(PT_ISA_BEST, 3);
    for (int i = 0; i < PT_LENGTH(parts); i++)
        check_part(device, parts[i]);
    device->api->close(device);
}

Test(attention_parts, more_keys_never_need_less_workspace)
{
    for (int64_t n_queries = 1; n_queries < 140; n_queries++) {
        pt_matrix q = pt_matrix_of(NULL, PT_F32, n_queries, 64 * WIDTH);
        pt_op op = {PT_OP_ATTENTION_BACKWARD, .attention = {.q = q,
                                                            .k.cols = WIDTH,
                                                            .n_queries = n_queries,
                                                            .head_width = WIDTH,
                                                            .value_width = VALUE_WIDTH}};
        int64_t before = 0;
        for (op.attention.n_keys = n_queries; op.attention.n_keys < 400; op.attention.n_keys++) {
            int64_t bytes = pt_op_workspace_bytes(&op);
            if (bytes < before)
                cr_assert_fail("%d queries, %d keys", (int)n_queries, (int)op.attention.n_keys);
            before = bytes;
        }
    }
}
