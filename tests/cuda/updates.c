/* The GPU's update has the CPU's bits, so what is shown of the CPU's over long runs holds for it.
 */
#include <criterion/criterion.h>

#include "cuda/on_gpus.h"
#include "device/judge.h"
#include "device/optimizer_cases.h"
#include "device/reference.h"
#include "support/files.h"

static void judge_by_cpu(const trial *t, char *before, const char *what)
{
    static pt_device *cpu;
    cpu = cpu ? cpu : open_cpu(PT_ISA_BEST, 1);
    run_on(cpu, (pt_op){PT_OP_UPDATE, .update = update_in_snapshot(t, before)});
    cr_assert(!memcmp(t->memory, before, t->bytes), "%s", what);
}

/* Scales each block's values so that they span more than its type's range. */
static void stretch(pt_matrix row)
{
    for (int64_t i = 0; i < row.cols; i++)
        put(row, 0, i, i % 64 == 7 ? 0 : ldexp(get(row, 0, i), (int)-(i % 64 * 3 / 4)));
}

Test(updates, have_the_cpus_bits)
{
    if (!pt_cpu_supports(PT_ISA_AVX2))
        cr_skip_test("the stand-in may fuse sums that this processor's kernels do not");
    for (int seed = 0; seed < 240; seed++) {
        trial t =
            trial_build(&(op_case){"bits", low_precision_update_case, 0}, seed, ALL_F32, false);
        pt_update_op *op = &t.ops[0].update;
        if (seed % 2) {
            op->decay_mult = 0;
            stretch(op->grad);
            stretch(op->m);
            stretch(op->v);
        }
        t.judge = judge_by_cpu;
        check_on_gpus(&t, text_of("seed %d", seed));
        trial_free(&t);
    }
}
