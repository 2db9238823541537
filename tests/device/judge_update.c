/* Holds an update to the reference where several results are right: state that is rounded at random
 * may be either neighbour of the exact value. */
#include <criterion/criterion.h>
#include <inttypes.h>

#include "device/judge.h"
#include "device/optimizer_cases.h"
#include "device/reference.h"

typedef double element_reader(const pt_update_op *op, int64_t i);

static pt_matrix widened(pt_arena *arena, const pt_update_op *op, pt_matrix m, element_reader *at)
{
    if (!m.rows)
        return m;
    pt_matrix in_fp64 = pt_matrix_of(PT_NEW(arena, double, m.cols + 1), PT_F64, 1, m.cols);
    for (int64_t i = 0; i < m.cols; i++)
        put(in_fp64, 0, i, at(op, i));
    return in_fp64;
}

static double direction_at(const pt_update_op *op, int64_t i)
{
    return get(op->direction, 0, i);
}

static pt_update_op exact_update(pt_arena *arena, const trial *t, char *before)
{
    pt_update_op old = update_in_snapshot(t, before), exact = old;
    exact.master = widened(arena, &old, old.master, master_at);
    exact.m = widened(arena, &old, old.m, m_at);
    exact.v = widened(arena, &old, old.v, v_at);
    exact.direction = widened(arena, &old, old.direction, direction_at);
    exact.weight = (pt_matrix){0};
    reference_update(&exact);
    return exact;
}

/* From x to the next number of the type. */
static double spacing(pt_dtype dtype, double x)
{
    return dtype == PT_BF16  ? exp2(logb(x) - 7)
           : dtype == PT_F16 ? exp2(fmax(logb(x), -14) - 10)
           : dtype == PT_FP8 ? exp2(fmax(logb(x), -6) - 3)
                             : 0;
}

static void expect_within(double got, double want, double distance, const char *what,
                          const char *name, int64_t i)
{
    if (!(fabs(got - want) <= distance))
        cr_assert_fail("%s: %s[%" PRId64 "] is %.9g, not within %.2g of %.9g", what, name, i, got,
                       distance, want);
}

static void judge_master(const pt_update_op *op, pt_matrix want, double slack, const char *what)
{
    for (int64_t i = 0; i < want.cols; i++) {
        double w = master_at(op, i), exact = get(want, 0, i), nearest = 0;
        double step = spacing(op->master.dtype, exact);
        expect_within(w, exact, op->rule == PT_ASSIGN ? step / 2 : slack + step, what, "master", i);
        if (!op->weight.rows || op->master.dtype == PT_REMAINDER)
            continue;
        pt_dtype_store(op->weight.dtype, &nearest, 0, w);
        expect_within(get(op->weight, 0, i), pt_dtype_load(op->weight.dtype, &nearest, 0), 0, what,
                      "weight", i);
    }
}

static void judge_moment(pt_matrix got, const uint8_t *exponents, pt_matrix want, bool is_v,
                         double slack, const char *what)
{
    bool scaled = pt_moment_is_scaled(got.dtype);
    double largest = 0, most = got.dtype == PT_F16 ? 65504 : 448;
    for (int64_t i = 0; i < want.cols; i++) {
        double unit = scaled ? ldexp(1, exponents[i / 64] - 127) : 1;
        double exact = (scaled && is_v ? sqrt(get(want, 0, i)) : get(want, 0, i)) / unit;
        double error = is_v ? slack * exact : slack / unit;
        expect_within(get(got, 0, i), exact, error + spacing(got.dtype, exact), what,
                      is_v ? "v" : "m", i);
        largest = fmax(fabs(exact), i % 64 ? largest : 0);
        if (scaled && (i % 64 == 63 || i == want.cols - 1))
            expect_within(largest, 0.75 * most, 0.2501 * most, what, "the block's largest at ", i);
    }
}

void judge_update(const trial *t, char *before, const char *what)
{
    const pt_update_op *op = &t->ops[0].update;
    pt_arena arena = {0};
    pt_update_op exact = exact_update(&arena, t, before);
    bool skipped = op->state && op->state->skipped;
    if (op->rule == PT_MUON)
        for (int64_t i = 0; i < op->direction.cols; i++) {
            double d = get(exact.direction, 0, i), step = spacing(op->direction.dtype, d);
            expect_within(direction_at(op, i), d, t->tolerance + step / 2, what, "direction", i);
        }
    else if (!skipped)
        judge_master(op, exact.master, t->tolerance, what);
    if (!skipped && op->rule != PT_MUON_APPLY && op->rule != PT_ASSIGN)
        judge_moment(op->m, op->m_exponents, exact.m, false, t->tolerance, what);
    if (!skipped && op->rule == PT_ADAM)
        judge_moment(op->v, op->v_exponents, exact.v, true, t->tolerance, what);
    pt_arena_free(&arena);
}

pt_update_op update_in_snapshot(const trial *t, char *copy)
{
    pt_update_op op = t->ops[0].update;
    pt_matrix *operands[] = {&op.master, &op.weight, &op.grad, &op.m, &op.v, &op.direction};
    for (int i = 0; i < PT_LENGTH(operands); i++)
        if (operands[i]->rows)
            *operands[i] = in_snapshot(t, copy, *operands[i]);
    uint8_t **exponents[] = {&op.m_exponents, &op.v_exponents};
    for (int i = 0; i < PT_LENGTH(exponents); i++)
        if (*exponents[i])
            *exponents[i] = (uint8_t *)copy + ((char *)*exponents[i] - t->memory);
    return op;
}
