/* A library's attention is used only once it has been seen to agree with the plain kernels. The
 * libraries here are fakes: nothing in this file runs cuDNN. */
#include <array>
#include <criterion/criterion.h>
#include <vector>

#include "attention.h"
#include "kernels/kernels.h"
#include "kernels/launch.cuh"
#include "rules.h"

extern "C" {
#include "support/files.h"
#include "support/process.h"
}

namespace
{

enum class flaw {
    none,
    sees_one_key_ahead,
    diagonal_is_top_left,
    scale_is_3_percent_off,
    heads_take_turns_at_keys,
    stats_in_base_2,
    one_output_is_nan,
    one_output_head_is_off,
    last_row_is_unwritten,
    dq_is_unscaled,
    dk_is_of_one_query_head,
    dv_is_3_percent_off,
    runs_differ,
    fails_to_run,
    takes_nothing,
    reads_all_as_bf16,
};

double get(const pt_matrix &m, int64_t row, int64_t col)
{
    return pt_dtype_load(m.dtype, m.data, row * m.stride + col);
}

void put(const pt_matrix &m, int64_t row, int64_t col, double value)
{
    pt_dtype_store(m.dtype, m.data, row * m.stride + col, value);
}

/* One query of one head. As fused kernels do, it rounds whatever goes into a product. */
struct query {
    const pt_attention_op &op;
    flaw fault;
    int64_t row, head;
    int64_t width = op.head_width, n_heads = op.q.cols / width, group = op.q.cols / op.k.cols;
    int64_t value_width = op.value_width, col = head * width, out_col = head * value_width;
    int64_t sequence = row / op.n_queries, position = row % op.n_queries;
    int64_t lead = fault == flaw::diagonal_is_top_left ? 0 : op.n_keys - op.n_queries;
    int64_t first = sequence * op.n_keys;
    int64_t end =
        first + pt_min(lead + position + 1 + (fault == flaw::sees_one_key_ahead), op.n_keys);
    int64_t kv_head =
        fault == flaw::heads_take_turns_at_keys ? head % (n_heads / group) : head / group;
    int64_t k_col = kv_head * width, v_col = kv_head * value_width;
    double scale = op.scale * (fault == flaw::scale_is_3_percent_off ? 1.03 : 1);
    float &stat = op.log_sum_exp[(sequence * n_heads + head) * op.n_queries + position];

    double rounded(double value) const
    {
        uint16_t bits;
        pt_dtype_store(op.q.dtype, &bits, 0, value);
        return pt_dtype_load(op.q.dtype, &bits, 0);
    }

    double dot(const pt_matrix &a, const pt_matrix &b, int64_t b_row, int64_t b_col) const
    {
        double sum = 0;
        for (int64_t d = 0, count = a.cols / n_heads; d < count; d++)
            sum += get(a, row, head * count + d) * get(b, b_row, b_col + d);
        return sum;
    }

    void forward() const
    {
        double total = 0, largest = -INFINITY;
        std::vector<double> out(value_width);
        for (int64_t key = first; key < end; key++)
            largest = fmax(largest, scale * dot(op.q, op.k, key, k_col));
        for (int64_t key = first; key < end; key++) {
            double weight = exp(scale * dot(op.q, op.k, key, k_col) - largest);
            total += weight;
            for (int64_t d = 0; d < value_width; d++)
                out[d] += rounded(weight) * get(op.v, key, v_col + d);
        }
        stat = (largest + log(total)) * (fault == flaw::stats_in_base_2 ? M_LOG2E : 1);
        if (fault == flaw::one_output_head_is_off && row == 71 && head == 1)
            total *= 1.15;
        if (fault == flaw::one_output_is_nan && row == 3 && head == 1)
            out[2] = NAN;
        for (int64_t d = 0; d < value_width; d++)
            put(op.out, row, out_col + d, out[d] / total);
    }

    void backward(std::vector<double> &dk, std::vector<double> &dv) const
    {
        double expected = dot(op.dout, op.out, row, out_col);
        std::vector<double> dq(width);
        for (int64_t key = first; key < end; key++) {
            double weight = exp(scale * dot(op.q, op.k, key, k_col) - stat);
            double slope = rounded(scale * weight * (dot(op.dout, op.v, key, v_col) - expected));
            for (int64_t d = 0, at = key * op.v.cols + v_col; d < value_width; d++, at++)
                dv[at] += rounded(weight) * get(op.dout, row, out_col + d);
            for (int64_t d = 0, at = key * op.k.cols + k_col; d < width; d++, at++) {
                dq[d] += slope * get(op.k, key, k_col + d);
                if (fault != flaw::dk_is_of_one_query_head || head % group == 0)
                    dk[at] += slope * get(op.q, row, col + d);
            }
        }
        for (int64_t d = 0; d < width; d++)
            put(op.dq, row, col + d, fault == flaw::dq_is_unscaled ? dq[d] / scale : dq[d]);
    }
};

__global__ void attend_plainly(pt_attention_op op, bool backward, flaw fault, int turn)
{
    if (fault == flaw::reads_all_as_bf16)
        op.q.dtype = op.k.dtype = op.v.dtype = PT_BF16;
    std::vector<double> dk(op.k.rows * op.k.cols), dv(op.v.rows * op.v.cols);
    for (int64_t row = 0; row < op.q.rows - (fault == flaw::last_row_is_unwritten); row++)
        for (int64_t head = 0; head < op.q.cols / op.head_width; head++) {
            query one = {op, fault, row, head};
            backward ? one.backward(dk, dv) : one.forward();
        }
    double gain = fault == flaw::dv_is_3_percent_off ? 1.03
                  : fault == flaw::runs_differ       ? 1 + 1e-4 * turn
                                                     : 1;
    for (int64_t i = 0; backward && i < op.k.rows * op.k.cols; i++)
        put(op.dk, i / op.k.cols, i % op.k.cols, dk[i]);
    for (int64_t i = 0; backward && i < op.v.rows * op.v.cols; i++)
        put(op.dv, i / op.v.cols, i % op.v.cols, gain * dv[i]);
}

struct behaviour {
    flaw fault = flaw::none;
    int64_t workspace_bytes_a_row = 4;
    int n_plans = 0, n_runs = 0;
    bool takes_any_length = false;
};

struct fake_plan final : pt::attention_plan {
    behaviour &how;
    pt_op planned;

    fake_plan(behaviour &shared, const pt_op &op) : how(shared), planned(op)
    {
    }

    int64_t workspace_bytes() const override
    {
        return planned.attention.q.rows * how.workspace_bytes_a_row;
    }

    bool takes_any_length() const override
    {
        return how.takes_any_length;
    }

    pt_status run(const pt::queue &q, const pt_op &whole, void *workspace, pt_error *err) override
    {
        const pt_attention_op &op = whole.attention;
        if (how.fault == flaw::fails_to_run)
            return pt_fail(err, PT_ERR_RUN, "the fake broke");
        cr_assert_eq(op.q.dtype, planned.attention.q.dtype);
        cr_assert(how.takes_any_length || op.q.rows == planned.attention.q.rows);
        cr_assert(how.takes_any_length || op.k.rows == planned.attention.k.rows);
        cr_assert_eq(op.k.stride, planned.attention.k.stride);
        if (pt::has_aligned_statistics(op))
            cr_assert_eq(reinterpret_cast<uintptr_t>(op.log_sum_exp) % pt::library_alignment, 0);
        if (workspace_bytes() > 0)
            assert_success(
                cudaMemsetAsync(pt_offset(workspace, workspace_bytes() - 1), 0, 1, q.stream));
        assert_success(pt::launch(q, attend_plainly, 1, 1, 0, op,
                                  planned.kind == PT_OP_ATTENTION_BACKWARD, how.fault,
                                  how.n_runs++));
        return PT_OK;
    }
};

struct fake_library final : pt::attention_library {
    behaviour &how;

    explicit fake_library(behaviour &shared) : how(shared)
    {
    }

    const char *name() const override
    {
        return "the fake";
    }

    pt_status plan(std::unique_ptr<pt::attention_plan> *out, const pt_op &op,
                   pt_error *err) override
    {
        if (how.fault == flaw::takes_nothing)
            return pt_fail(err, PT_ERR_RUN, "the fake takes nothing");
        how.n_plans++;
        *out = std::make_unique<fake_plan>(how, op);
        return PT_OK;
    }
};

/* A fake alone, or before another. */
pt::attention_libraries fakes(behaviour &first, behaviour *second)
{
    pt::attention_libraries all;
    all.push_back(std::make_unique<fake_library>(first));
    if (second)
        all.push_back(std::make_unique<fake_library>(*second));
    return all;
}

constexpr pt_op_kind forward = PT_OP_ATTENTION, backward = PT_OP_ATTENTION_BACKWARD;

/* Four query heads and two of keys and values, inside one fused projection. */
struct bench {
    behaviour how;
    pt::queue q = {new_stream(), 1};
    pt::attention attention;
    pt_op op = {};
    pt_error err = {};

    explicit bench(flaw fault, pt_cuda_options options = {}, int64_t n_sequences = 2,
                   int64_t length = 70, int64_t width = 16, behaviour *second = nullptr)
        : how{fault}, attention(options, fakes(how, second))
    {
        cr_assert(freopen(scratch_path("stderr"), "w", stderr));
        pt_attention_op &a = op.attention;
        int64_t rows = n_sequences * length;
        split(random_matrix(rows, 8 * width), a.q, a.k, a.v);
        split(random_matrix(rows, 8 * width), a.dq, a.dk, a.dv);
        a.out = random_matrix(rows, 4 * width);
        a.dout = random_matrix(rows, 4 * width);
        a.log_sum_exp = on_gpu(4 * rows + 1);
        a.n_queries = a.n_keys = length;
        a.head_width = a.value_width = width;
        a.scale = 0.3f;
        op.kind = backward;
        op.workspace = on_gpu(pt_op_workspace_bytes(&op) / 4);
    }

    /* Keeps the keys, and the strides. */
    void shrink(int64_t n_queries, int64_t value_width)
    {
        pt_attention_op &a = op.attention;
        for (pt_matrix *m : {&a.q, &a.dq, &a.out, &a.dout})
            m->rows = m->rows / a.n_queries * n_queries;
        for (pt_matrix *m : {&a.v, &a.dv, &a.out, &a.dout})
            m->cols = m->cols / a.value_width * value_width;
        a.n_queries = n_queries;
        a.value_width = value_width;
    }

    /* The same bits are finite there too. */
    void read_as_fp16()
    {
        pt_attention_op &a = op.attention;
        for (pt_matrix *m : {&a.q, &a.k, &a.v, &a.out, &a.dout, &a.dq, &a.dk, &a.dv})
            m->dtype = PT_F16;
    }

    /* The matrix has room to be moved along by an element. */
    pt_matrix random_matrix(int64_t rows, int64_t cols)
    {
        pt_op draw = {};
        draw.fill = {pt_matrix_of(on_gpu(rows * cols), PT_BF16, 1, 2 * rows * cols), 0, 1, 7, cols};
        assert_success(pt::fill(q, draw));
        return pt_matrix_of(draw.fill.out.data, PT_BF16, rows, cols);
    }

    static void split(pt_matrix fused, pt_matrix &queries, pt_matrix &keys, pt_matrix &values)
    {
        queries = pt_matrix_cols(fused, 0, fused.cols / 2);
        keys = pt_matrix_cols(fused, fused.cols / 2, fused.cols / 4);
        values = pt_matrix_cols(fused, fused.cols / 4 * 3, fused.cols / 4);
    }

    void prepare(pt_op_kind kind)
    {
        pt_op shapes = op;
        shapes.kind = kind;
        pt_attention_op &a = shapes.attention;
        for (pt_matrix *m : {&a.q, &a.k, &a.v, &a.out, &a.dout, &a.dq, &a.dk, &a.dv})
            m->data = nullptr;
        shapes.workspace = a.log_sum_exp = nullptr;
        assert_ok(attention.prepare(q, shapes, &err), err);
    }

    /* Returns how often the library ran. */
    int launch(pt_op_kind kind)
    {
        int before = how.n_runs;
        op.kind = kind;
        assert_ok(attention.launch(q, op, &err), err);
        assert_success(cudaStreamSynchronize(q.stream));
        return how.n_runs - before;
    }

    int prepare_and_launch(pt_op_kind kind)
    {
        prepare(kind);
        return launch(kind);
    }

    static const char *warnings()
    {
        fflush(stderr);
        return read_file(scratch_path("stderr"), nullptr);
    }
};

constexpr pt_cuda_options quiet = {.quiet = true}, may_not_repeat = {.may_not_repeat = true};

} // namespace

Test(attention_choice, a_library_that_only_rounds_differently_is_used_in_silence)
{
    for (auto [n_sequences, length, width] : {std::array{2, 70, 16}, {50, 2, 8}, {1, 200, 64}})
        for (float scale : {1e-3f, 4.0f}) {
            bench b(flaw::none, {}, n_sequences, length, width);
            b.op.attention.scale = scale;
            cr_expect_eq(b.prepare_and_launch(forward), 1);
            cr_expect_eq(b.prepare_and_launch(backward), 1);
            cr_expect_str_empty(b.warnings());
        }
}

Test(attention_choice, later_queries_and_narrower_values_get_plans_of_their_own)
{
    bench b(flaw::none, {}, 1, 40, 192);
    for (auto [n_queries, value_width] : {std::array{40, 192}, {40, 128}, {13, 128}}) {
        b.shrink(n_queries, value_width);
        cr_expect_eq(b.prepare_and_launch(forward), 1);
        cr_expect_eq(b.prepare_and_launch(backward), 1);
    }
    cr_expect_eq(b.how.n_plans, 6);
    cr_expect_str_empty(b.warnings());
}

Test(attention_choice, fp16_gets_a_plan_and_a_trial_of_its_own)
{
    for (flaw fault : {flaw::none, flaw::reads_all_as_bf16})
        for (pt_op_kind kind : {forward, backward}) {
            bench b(fault);
            cr_expect_eq(b.prepare_and_launch(kind), 1);
            b.read_as_fp16();
            cr_expect_eq(b.launch(kind), 0);
            cr_expect_eq(b.prepare_and_launch(kind), fault == flaw::none);
            cr_expect_eq(count_occurrences(b.warnings(), "DISAGREES"), fault != flaw::none);
        }
}

Test(attention_choice, a_library_that_takes_later_queries_for_the_first_is_left)
{
    for (pt_op_kind kind : {forward, backward}) {
        bench b(flaw::diagonal_is_top_left);
        cr_expect_eq(b.prepare_and_launch(kind), 1);
        b.shrink(69, 16);
        cr_expect_eq(b.prepare_and_launch(kind), 0);
        expect_contains(b.warnings(), "2 x 69 queries, 70 keys");
        expect_contains(b.warnings(), "DISAGREES");
    }
}

Test(attention_choice, a_wrong_library_is_named_and_left_even_on_a_quiet_rank)
{
    const struct {
        flaw fault;
        pt_op_kind kind;
        const char *words;
    } cases[] = {
        {flaw::sees_one_key_ahead, forward, "DISAGREES"},
        {flaw::sees_one_key_ahead, backward, "DISAGREES"},
        {flaw::scale_is_3_percent_off, forward, "DISAGREES"},
        {flaw::scale_is_3_percent_off, backward, "DISAGREES"},
        {flaw::heads_take_turns_at_keys, forward, "DISAGREES"},
        {flaw::heads_take_turns_at_keys, backward, "DISAGREES"},
        {flaw::last_row_is_unwritten, forward, "DISAGREES"},
        {flaw::last_row_is_unwritten, backward, "DISAGREES"},
        {flaw::stats_in_base_2, forward, "log-sum-exp DISAGREES"},
        {flaw::one_output_is_nan, forward, "output DISAGREES"},
        {flaw::one_output_head_is_off, forward, "in head 1 of token 71"},
        {flaw::dq_is_unscaled, backward, "gradient of q DISAGREES"},
        {flaw::dk_is_of_one_query_head, backward, "gradient of k DISAGREES"},
        {flaw::dv_is_3_percent_off, backward, "gradient of v DISAGREES"},
        {flaw::runs_differ, backward, "two runs gave different bits"},
        {flaw::fails_to_run, forward, "the fake broke"},
    };
    for (auto [fault, kind, words] : cases) {
        bench b(fault, quiet);
        cr_expect_eq(b.prepare_and_launch(kind), 0, "flaw %d was used", static_cast<int>(fault));
        expect_contains(b.warnings(), "SLOW ATTENTION, without the fake");
        expect_contains(b.warnings(), words);
    }
}

Test(attention_choice, a_cause_that_all_ranks_share_is_given_once)
{
    for (pt_cuda_options options : {pt_cuda_options{}, quiet}) {
        bench b(flaw::takes_nothing, options);
        cr_expect_eq(b.prepare_and_launch(forward) + b.prepare_and_launch(backward), 0);
        cr_expect_eq(count_occurrences(b.warnings(), "the fake takes nothing"), !options.quiet);
    }
}

Test(attention_choice, the_next_library_takes_over_in_silence_unless_the_first_is_wrong)
{
    for (flaw fault : {flaw::none, flaw::takes_nothing, flaw::sees_one_key_ahead}) {
        behaviour second;
        bench b(fault, {}, 2, 70, 16, &second);
        cr_expect_eq(b.prepare_and_launch(forward), fault == flaw::none);
        cr_expect_eq(second.n_runs, fault == flaw::none ? 0 : 3, "two trials and a launch");
        if (fault == flaw::sees_one_key_ahead)
            expect_contains(b.warnings(), "NOT USING the fake");
        else
            cr_expect_str_empty(b.warnings());
    }
}

Test(attention_choice, bits_may_differ_between_runs_only_where_the_option_allows)
{
    bench loose(flaw::runs_differ, may_not_repeat);
    cr_expect_eq(loose.prepare_and_launch(backward), 1);
    cr_expect_str_empty(loose.warnings());
    bench wrong(flaw::dv_is_3_percent_off, may_not_repeat);
    cr_expect_eq(wrong.prepare_and_launch(backward), 0);
}

Test(attention_choice, heads_that_tensor_cores_cannot_take_are_offered_to_no_library)
{
    bench odd(flaw::none, {}, 2, 70, 12), wide(flaw::none, {}, 1, 4, 264), fp32(flaw::none);
    pt_attention_op &a = fp32.op.attention;
    a.q.dtype = a.k.dtype = a.v.dtype = a.out.dtype = PT_F32;
    for (bench *b : {&odd, &wide, &fp32}) {
        cr_expect_eq(b->prepare_and_launch(forward), 0);
        cr_expect_eq(b->how.n_plans, 0);
    }
    cr_expect_str_empty(bench::warnings());

    bench far(flaw::none, {}, 1, PT_COSTLY_ATTENTION_KEYS, 12);
    far.prepare(forward);
    far.prepare(backward);
    cr_expect_eq(count_occurrences(far.warnings(), "SLOW ATTENTION"), 1);
}

Test(attention_choice, a_library_that_ignores_a_window_documents_dropout_or_a_cap_is_found_out)
{
    void (*const masks[])(pt_attention_op &) = {
        [](pt_attention_op &a) { a.window = a.n_keys / 2; },
        [](pt_attention_op &a) { a.has_documents = true; },
        [](pt_attention_op &a) { a.mask.rate = 0.1f; },
        [](pt_attention_op &a) { a.cap = 2; },
    };
    for (auto mask : masks)
        for (pt_op_kind kind : {forward, backward}) {
            bench b(flaw::none);
            b.op.attention.window = b.op.attention.n_keys; /* This window hides nothing. */
            cr_assert_eq(b.prepare_and_launch(kind), 1);
            mask(b.op.attention);
            b.prepare(kind);
            expect_contains(b.warnings(), "DISAGREES");
        }
}

Test(attention_choice, a_plan_serves_only_the_shapes_and_alignment_that_were_tried)
{
    bench b(flaw::none, {}, 2, 72);
    cr_assert_eq(b.prepare_and_launch(forward), 1);
    cr_expect_eq(b.launch(backward), 0);

    void (*const changes[])(pt_attention_op &) = {
        [](pt_attention_op &a) { a.scale *= 2; },
        [](pt_attention_op &a) { a.n_queries = a.n_keys /= 2; },
        [](pt_attention_op &a) { a.head_width = a.value_width *= 2; },
        [](pt_attention_op &a) { a.k.cols = a.v.cols = a.head_width; },
        [](pt_attention_op &a) { a.q.rows = a.k.rows = a.v.rows = a.out.rows = a.n_keys; },
        [](pt_attention_op &a) { a.v.stride += 8; },
        [](pt_attention_op &a) { a.out.data = pt_offset(a.out.data, 8); },
        [](pt_attention_op &a) { a.log_sum_exp++; },
    };
    const pt_attention_op tried = b.op.attention;
    for (auto change : changes) {
        change(b.op.attention);
        cr_expect_eq(b.launch(forward), 0);
        b.op.attention = tried;
    }
    cr_expect_eq(count_occurrences(b.warnings(), "not aligned"), 1);
    cr_expect_eq(b.prepare_and_launch(forward), 1);
    cr_expect_eq(b.how.n_plans, 1);
}

Test(attention_choice, a_plan_for_any_length_serves_unseen_lengths_once_it_has_passed_its_trial)
{
    for (flaw fault : {flaw::none, flaw::sees_one_key_ahead}) {
        bench b(fault, {}, 1);
        b.how.takes_any_length = true;
        b.prepare(forward);
        b.prepare(backward);
        pt_attention_op &a = b.op.attention;
        for (int64_t length : {69, 33, 2}) {
            for (pt_matrix *m : {&a.q, &a.k, &a.v, &a.out, &a.dout, &a.dq, &a.dk, &a.dv})
                m->rows = a.n_queries = a.n_keys = length;
            cr_expect_eq(b.launch(forward), fault == flaw::none);
            cr_expect_eq(b.launch(backward), fault == flaw::none);
        }
        a.cap = 2;
        cr_expect_eq(b.launch(forward), 0);
        cr_expect_eq(b.how.n_plans, 2);
    }
}

Test(attention_choice, chunks_that_differ_only_in_their_keys_do_not_share_a_plan)
{
    bench b(flaw::none, {}, 1);
    b.shrink(10, 16);
    pt_attention_op &a = b.op.attention;
    for (int64_t n_keys : {70, 20, 70}) {
        a.k.rows = a.v.rows = a.n_keys = n_keys;
        cr_expect_eq(b.prepare_and_launch(forward), 1);
    }
    cr_expect_eq(b.how.n_plans, 2);
}

Test(attention_choice, a_captured_plan_keeps_its_workspace_when_a_later_one_needs_more)
{
    bench b(flaw::none);
    b.prepare(forward);
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    b.op.kind = forward;
    assert_success(cudaStreamBeginCapture(b.q.stream, cudaStreamCaptureModeThreadLocal));
    assert_ok(b.attention.launch(b.q, b.op, &b.err), b.err);
    assert_success(cudaStreamEndCapture(b.q.stream, &graph));
    assert_success(cudaGraphInstantiateWithFlags(&replay, graph, 0));

    b.how.workspace_bytes_a_row *= 1000;
    cr_expect_eq(b.prepare_and_launch(backward), 1);
    assert_success(cudaGraphLaunch(replay, b.q.stream));
    assert_success(cudaStreamSynchronize(b.q.stream));
    assert_success(cudaGraphExecDestroy(replay));
    assert_success(cudaGraphDestroy(graph));
}

Test(attention_choice, a_lack_of_memory_is_a_warning)
{
    setenv("STANDIN_BYTES", "4000000", 1);
    bench b(flaw::none, quiet);
    b.how.workspace_bytes_a_row = 100000;
    cr_expect_eq(b.prepare_and_launch(forward), 0);
    expect_contains(b.warnings(), "a workspace of 13.4 MiB");

    b.how.workspace_bytes_a_row = 0;
    pt_attention_op &a = b.op.attention;
    for (pt_matrix *m : {&a.q, &a.k, &a.v, &a.out})
        m->rows *= 100;
    b.prepare(forward);
    expect_contains(b.warnings(), "checking it needs");
    cr_expect_eq(b.how.n_runs, 0);
    assert_success(cudaGetLastError());
}
