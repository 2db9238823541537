/* Accuracy over the whole range of values, and what becomes of those that are not finite. */
#include <criterion/criterion.h>

#include "device/reference.h"
#include "device/trial.h"

static void on_every_isa(void (*check)(pt_device *device))
{
    for (pt_isa isa = PT_ISA_BASELINE; isa <= PT_ISA_AVX512; isa++) {
        if (!pt_cpu_supports(isa))
            continue;
        pt_device *device = open_cpu(isa, 1);
        check(device);
        device->api->close(device);
    }
}

#define ROW(array) pt_matrix_of(array, PT_F32, 1, PT_LENGTH(array))

static void check_activations(pt_device *device)
{
    enum { N = 40000 };
    static float x[N], ones[N], y[N], dx[N], want_y[N], want_dx[N];
    for (int i = 0; i < N; i++) {
        x[i] = (i % 2 ? -1 : 1) * expf(i * (24.0f / N) - 12);
        ones[i] = 1;
    }
    for (pt_activation function = PT_GELU; function <= PT_SQUARED_RELU; function++) {
        pt_activation_op got = {ROW(y), ROW(x), function, .dy = ROW(ones), .dx = ROW(dx)};
        pt_activation_op want = {ROW(want_y), ROW(x), function, .dy = ROW(ones),
                                 .dx = ROW(want_dx)};
        for (pt_op_kind kind = PT_OP_ACTIVATION; kind <= PT_OP_ACTIVATION_BACKWARD; kind++) {
            run_on(device, (pt_op){kind, .activation = got});
            reference_run(&(pt_op){kind, .activation = want});
        }
        for (int i = 0; i < N; i++) {
            double error = fabs((double)y[i] - want_y[i]) / fmaxf(fabsf(x[i]), want_y[i]);
            double slope_error = fabs((double)dx[i] - want_dx[i]) / fmaxf(1, want_dx[i]);
            /* A slope multiplies the rounding of a sigmoid near 1 by up to 40. */
            if (!(error <= 0x1p-22 && slope_error <= 0x1p-18))
                cr_assert_fail("function %d at %g errs by %g and %g", function, x[i], error,
                               slope_error);
        }
    }
}

Test(extremes, activations_are_within_two_ulps_from_tiny_inputs_to_huge)
{
    on_every_isa(check_activations);
}

static void check_exponentials(pt_device *device)
{
    enum { N = 6400 };
    static float logits[N + 1];
    /* The others are too small to move the sum from 1, so each gradient is a bare exponential. */
    for (int i = 1; i <= N; i++)
        logits[i] = -30 - i / 64.0f;
    logits[0] = 0;
    pt_loss_sums loss = {0};
    run_on(device, (pt_op){PT_OP_CROSS_ENTROPY, .cross_entropy = {ROW(logits), &(int32_t){0}, &loss,
                                                                  &(float){1}, .backward = true}});
    for (int i = 1; i <= N; i++) {
        double want = exp(-30 - i / 64.0);
        if (!(fabs(logits[i] - want) <= want * 0x1p-23 + 0x1p-126))
            cr_assert_fail("%.9g is not %.9g", logits[i], want);
        if (fpclassify(logits[i]) == FP_SUBNORMAL)
            cr_assert_fail("%g is subnormal", logits[i]);
    }
}

Test(extremes, exponentials_are_within_an_ulp_and_never_subnormal)
{
    on_every_isa(check_exponentials);
}

static void check_losses(pt_device *device)
{
    const float poisons[] = {NAN, INFINITY, -INFINITY};
    for (int i = 0; i < 3 * 37; i++) {
        float logits[37] = {0};
        logits[i / 3] = poisons[i % 3];
        pt_loss_sums loss = {0};
        run_on(device,
               (pt_op){PT_OP_CROSS_ENTROPY, .cross_entropy = {ROW(logits), &(int32_t){5}, &loss,
                                                              &(float){1}, .backward = i % 2}});
        cr_assert(!isfinite(loss.sum), "%g in column %d was lost", poisons[i % 3], i / 3);
    }
}

Test(extremes, any_logit_that_is_not_finite_reaches_the_loss)
{
    on_every_isa(check_losses);
}

static void check_nan_spreads(pt_device *device)
{
    for (const op_case *c = op_cases; c < op_cases + n_op_cases; c++)
        for (int seed = 0; seed < c->n_seeds; seed++) {
            trial got = trial_build(c, seed, seed % ALL_F64, true);
            trial want = trial_build(c, seed, seed % ALL_F64, true);
            if (got.n_gradients) {
                put(got.gradients[seed % got.n_gradients].input, 0, 1, NAN);
                put(want.gradients[seed % got.n_gradients].input, 0, 1, NAN);
                run_on(device, got.ops[0]);
                reference_run(&want.ops[0]);
            }
            for (int64_t row = 0; row < want.result.rows; row++)
                for (int64_t col = 0; col < want.result.cols; col++)
                    if (isnan(get(want.result, row, col)) && !isnan(get(got.result, row, col)))
                        cr_assert_fail("%s, seed %d, lost a NaN", c->name, seed);
            trial_free(&want);
            trial_free(&got);
        }
}

Test(extremes, nan_reaches_every_result_that_depends_on_it)
{
    on_every_isa(check_nan_spreads);
}

static void check_rounding(pt_device *device)
{
    const uint32_t patterns[] = {0x3f808000, 0x3f818000, 0x3f808001, 0x7f7fffff, 0x7f800000,
                                 0xff800000, 0x7fffffff, 0xffc00001, 0x80000000};
    for (int i = 0; i < PT_LENGTH(patterns); i++) {
        float singles[17];
        uint16_t halves[17];
        for (int col = 0; col < 17; col++)
            memcpy(&singles[col], &patterns[i], sizeof(float));
        run_on(device, (pt_op){PT_OP_COPY, .copy = {pt_matrix_of(halves, PT_BF16, 1, 17),
                                                    ROW(singles), false}});
        for (int col = 0; col < 17; col++)
            cr_assert_eq(halves[col], pt_f32_to_bf16(singles[col]), "%#x", patterns[i]);
    }
}

Test(extremes, rounding_to_bf16_takes_ties_to_even_and_keeps_nan)
{
    on_every_isa(check_rounding);
}

static void check_large_scores(pt_device *device)
{
    enum { LENGTH = 130 };
    float q[LENGTH], k[LENGTH], v[LENGTH], out[LENGTH], log_sum_exp[LENGTH];
    for (int i = 0; i < LENGTH; i++) {
        q[i] = i % 2 ? 1000 : -1000;
        k[i] = v[i] = (float)(i + 1);
    }
    pt_attention_op op = {.log_sum_exp = log_sum_exp,
                          .n_queries = LENGTH,
                          .n_keys = LENGTH,
                          .head_width = 1,
                          .value_width = 1,
                          .scale = 1};
    op.q = pt_matrix_of(q, PT_F32, LENGTH, 1);
    op.k = pt_matrix_of(k, PT_F32, LENGTH, 1);
    op.v = pt_matrix_of(v, PT_F32, LENGTH, 1);
    op.out = pt_matrix_of(out, PT_F32, LENGTH, 1);
    run_on(device, (pt_op){PT_OP_ATTENTION, .attention = op});
    for (int i = 0; i < LENGTH; i++)
        cr_assert_eq(out[i], i % 2 ? v[i] : v[0]);
}

Test(extremes, attention_picks_one_key_when_scores_are_far_apart)
{
    on_every_isa(check_large_scores);
}

Test(extremes, the_caller_keeps_its_subnormal_numbers)
{
    on_every_isa(check_large_scores);
    volatile float smallest_normal = 0x1p-126f;
    cr_expect_eq(smallest_normal / 4 * 4, 0x1p-126f);
}

Test(extremes, attention_memory_grows_in_proportion_to_the_sequence)
{
    int64_t bytes[2];
    for (int i = 0; i < 2; i++) {
        pt_matrix x = pt_matrix_of(NULL, PT_F32, 4096 << i, 256);
        pt_op op = {PT_OP_ATTENTION_BACKWARD,
                    .attention = {x, x, x, x, .n_queries = x.rows, .n_keys = x.rows,
                                  .head_width = 64, .value_width = 64}};
        bytes[i] = pt_op_workspace_bytes(&op);
    }
    cr_expect_leq(bytes[0], 3 * 4096 * 256 * 4);
    cr_expect_eq(bytes[1], 2 * bytes[0]);
}
