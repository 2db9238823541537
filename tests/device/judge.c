#include "device/judge.h"

#include <criterion/criterion.h>
#include <inttypes.h>

#include "device/reference.h"

/* The least number that rounds to infinity. */
enum { F16_OVERFLOW = 65520 };

char *snapshot(pt_arena *arena, const trial *t)
{
    return memcpy(PT_NEW(arena, char, t->bytes), t->memory, t->bytes);
}

pt_matrix in_snapshot(const trial *t, char *copy, pt_matrix m)
{
    m.data = copy + ((char *)m.data - t->memory);
    return m;
}

static double largest_magnitude(pt_matrix m)
{
    double largest = 0;
    for (int64_t row = 0; row < m.rows; row++)
        for (int64_t col = 0; col < m.cols; col++)
            largest = fmax(largest, fabs(get(m, row, col)));
    return largest;
}

static double half_a_step(pt_dtype dtype, double value)
{
    if (dtype == PT_F16)
        return exp2(fmax(logb(value), -14) - 11);
    return dtype == PT_BF16 ? exp2(logb(value) - 8) : 0;
}

/* An fp32 sum errs in proportion to its terms, which are near 1 or near the largest result. A
 * 16-bit result may add half a unit in its last place: one rounding, and no second. */
void expect_close(pt_matrix got, pt_matrix want, double tolerance, const char *what)
{
    double slack = tolerance * fmax(1, largest_magnitude(want));
    for (int64_t row = 0; row < want.rows; row++)
        for (int64_t col = 0; col < want.cols; col++) {
            double a = get(got, row, col), b = get(want, row, col);
            double rounding = half_a_step(got.dtype, b);
            if (got.dtype == PT_F16 && isinf(a) && a * b > 0 && fabs(b) + slack >= F16_OVERFLOW)
                continue;
            if (a != b && !(fabs(a - b) <= slack + rounding) && !(isnan(a) && isnan(b)))
                cr_assert_fail("%s: (%" PRId64 ", %" PRId64 ") is %.9g, not %.9g", what, row, col,
                               a, b);
        }
}

static void expect_like_reference(const trial *t, char *want, double *unrounded, const char *what)
{
    for (int i = 0; i < t->n_outputs; i++) {
        pt_matrix got = t->outputs[i], wanted = in_snapshot(t, want, got), exact = wanted;
        if (is_16_bit_float(got.dtype)) {
            exact.data = unrounded + ((char *)got.data - t->memory) / 2;
            exact.dtype = PT_F64;
        }
        if (!t->judge)
            expect_close(got, exact, t->tolerance, what);
        for (int64_t row = 0; row < got.rows; row++)
            memcpy(pt_matrix_rows(got, row, 1).data, pt_matrix_rows(wanted, row, 1).data,
                   got.cols * pt_dtype_bytes(got.dtype));
    }
    cr_assert(!memcmp(t->memory, want, t->bytes), "%s: wrote outside its outputs", what);
}

/* For the elements that an op leaves as they are. */
static void note_quantised_outputs(const trial *t, double *unrounded)
{
    for (const pt_matrix *m = t->outputs; m < t->outputs + t->n_outputs; m++) {
        if (!is_16_bit_float(m->dtype))
            continue;
        double *first = unrounded + ((char *)m->data - t->memory) / 2;
        for (int64_t row = 0; row < m->rows; row++)
            for (int64_t col = 0; col < m->cols; col++)
                first[row * m->stride + col] = get(*m, row, col);
    }
}

void check_op(const trial *t, pt_op op, op_runner *run, pt_device **devices, int n_devices,
              const char *what)
{
    pt_arena arena = {0};
    char *before = snapshot(&arena, t), *alone = NULL;
    double *unrounded = PT_NEW(&arena, double, t->bytes / 2);
    note_quantised_outputs(t, unrounded);
    if (!t->judge)
        reference_run_unrounded(&op, t->memory, unrounded);
    char *want = snapshot(&arena, t);
    for (int i = 0; i < n_devices; i++) {
        memcpy(t->memory, before, t->bytes);
        run(t, op, devices[i]);
        alone = alone ? alone : snapshot(&arena, t);
        cr_assert(!memcmp(t->memory, alone, t->bytes), "%s: bits change on device %d", what, i);
    }
    if (t->judge)
        t->judge(t, before, what);
    expect_like_reference(t, want, unrounded, what);
    pt_arena_free(&arena);
}
