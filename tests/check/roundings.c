/* What two correct devices may disagree on, in low-precision optimizer state and after an overflow.
 */
#include "base/count.h"
#include "check/difference.h"
#include "device/cpu/cpu.h"
#include "support/files.h"

enum { N = 4096 };

typedef struct {
    float grad[N], master[N], weight[N], m[N], v[N], direction[N];
    uint8_t m_exponents[N / PT_MOMENT_BLOCK], v_exponents[N / PT_MOMENT_BLOCK];
    pt_step_state state;
} memory;

typedef struct {
    pt_dtype master, weight, moments;
} formats;

static memory got, want;
static pt_error err;

static void run(pt_op op)
{
    static pt_device *cpu;
    if (!cpu)
        assert_ok(pt_cpu_open(&cpu, (pt_cpu_options){.threads = 1}, &err), err);
    pt_launch(cpu->main, &op);
}

static bool agrees(pt_op op)
{
    return pt_difference_settle(&op, &got, &want, sizeof want, &err) == PT_OK;
}

static pt_op update_of(memory *in, formats types, pt_update_rule rule)
{
    return (pt_op){
        PT_OP_UPDATE,
        .update = {
            pt_matrix_of(in->master, types.master, 1, N),
            pt_matrix_of(in->weight, types.weight, 1, N), pt_matrix_of(in->grad, PT_F32, 1, N),
            pt_matrix_of(in->m, types.moments, 1, N), pt_matrix_of(in->v, types.moments, 1, N),
            pt_matrix_of(in->direction, PT_F32, 1, N), in->m_exponents, in->v_exponents, &in->state,
            rule, .beta1 = 0.5, .beta2 = 0.75, .lr_mult = 1, .epsilon = 0.1f, .gain = 1}};
}

/* Every block's largest m and √v is 1.75, where its exponent changes. */
static void start(formats types)
{
    want = (memory){.state = {.rates = {0.5, 0, 1, 1, 0}, .clip_factor = 1}};
    for (int i = 0; i < N; i++) {
        want.direction[i] = pt_random_normal(1, i);
        want.grad[i] = i % PT_MOMENT_BLOCK ? sinf((float)i) : 3.5f;
    }
    run(update_of(&want, types, PT_ASSIGN));
    got = want;
}

static const formats all_formats[] = {
    {PT_REMAINDER, PT_BF16, PT_FP8}, {PT_BF16, PT_F16, PT_F16}, {PT_F16, PT_BF16, PT_BF16}};

Test(roundings, last_bits_may_flip_a_draw_an_exponent_or_a_weight)
{
    int n_flips[4] = {0};
    for (int i = 0; i < 8 * PT_LENGTH(all_formats); i++) {
        formats types = all_formats[i / 8];
        start(types);
        got.state.updates_done = want.state.updates_done = i;
        got.state.clip_factor += 1e-5f;
        got.state.rates.lr += 1e-5;
        pt_op op = update_of(&want, types, i % 8 ? PT_ADAM : PT_MUON);
        run(op);
        run(update_of(&got, types, op.update.rule));
        got.state = want.state;
        n_flips[0] += memcmp(got.m_exponents, want.m_exponents, sizeof got.m_exponents) != 0;
        n_flips[1] += memcmp(got.v_exponents, want.v_exponents, sizeof got.v_exponents) != 0;
        n_flips[2 + (types.master == PT_REMAINDER)] +=
            memcmp((char *)got.weight, (char *)want.weight, sizeof got.weight) != 0;
        cr_expect(agrees(op), "case %d: %s", i, err.message);
    }
    cr_expect(n_flips[0] && n_flips[1] && n_flips[2] && n_flips[3]);
}

static void plant(int fault, pt_update_op *op)
{
    switch (fault) {
    case 0: op->first++; break;
    case 1: op->beta1 += 0.01; break;
    case 2: op->beta2 += 0.01; break;
    case 3: op->lr_mult += 0.01; break;
    case 4: op->rule = PT_MUON, op->nesterov = true; break;
    default: op->rule = PT_MUON_APPLY, op->gain += 0.01f;
    }
}

Test(roundings, hide_no_other_draw_and_no_error_of_a_hundredth)
{
    const char *named[] = {"[0, ", "[0, ", "[0, ", "master[0, ", "direction[0, ", "master[0, "};
    for (int i = 0; i < PT_LENGTH(all_formats); i++)
        for (int fault = 0; fault < PT_LENGTH(named); fault++) {
            start(all_formats[i]);
            pt_op wrong = update_of(&got, all_formats[i], PT_ADAM);
            plant(fault, &wrong.update);
            pt_op op = update_of(&want, all_formats[i], wrong.update.rule);
            run(op);
            run(wrong);
            cr_assert_not(agrees(op), "formats %d, fault %d", i, fault);
            expect_contains(err.message, named[fault]);
        }
}

Test(roundings, hide_no_wrong_exponent_or_remainder)
{
    pt_op op = update_of(&want, all_formats[0], PT_ADAM);
    start(all_formats[0]);
    run(op);
    uint8_t *bytes[] = {&got.m_exponents[3], &got.v_exponents[3], (uint8_t *)got.master + 1};
    const char *named[] = {"m[0, 192]", "v[0, 192]", "master[0, 0]"};
    for (int i = 0; i < PT_LENGTH(bytes); i++) {
        got = want;
        *bytes[i] ^= i < 2 ? 1 : 0x80;
        cr_assert_not(agrees(op), "byte %d", i);
        expect_contains(err.message, named[i]);
    }
}

Test(roundings, an_overflow_may_propagate_differently_but_not_vanish_or_appear)
{
    const float inf = INFINITY, most = 65504;
    const struct {
        float got[6], want[6];
        bool agree, agree_exactly;
    } cases[] = {
        {{inf, NAN, 1}, {inf, NAN, 1}, true, true},
        {{NAN, NAN, 1}, {inf, 2, 1}, true, false},
        {{most, 1}, {inf, 1}, true, false},
        {{-inf, 1}, {-most, 1}, true, false},
        {{0x1p-24f}, {0x1p-23f}, true, false},
        {{inf, 1.01f}, {inf, 1}, false, false},
        {{NAN, 1}, {2, 1}, false, false},
        {{2, 1}, {NAN, 1}, false, false},
        {{-most}, {inf}, false, false},
        {{60000}, {inf}, false, false},
        {{most, most, most, most, most}, {inf, inf, inf, inf, inf}, false, false},
    };
    pt_matrix out = pt_matrix_of(want.master, PT_F16, 1, 6);
    for (int i = 0; i < 2 * PT_LENGTH(cases); i++) {
        for (int col = 0; col < out.cols; col++) {
            pt_dtype_store(PT_F16, got.master, col, cases[i / 2].got[col]);
            pt_dtype_store(PT_F16, want.master, col, cases[i / 2].want[col]);
        }
        if (i % 2)
            cr_expect_eq(agrees((pt_op){PT_OP_COPY, .copy = {.to = out}}),
                         cases[i / 2].agree_exactly, "a copy in case %d", i / 2);
        else
            cr_expect_eq(agrees((pt_op){PT_OP_MIX, .mix = {.out = out}}), cases[i / 2].agree,
                         "case %d", i / 2);
    }
}
