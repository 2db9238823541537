/* ptrain doctor on the stand-ins. */
#include "cli/ptrain.h"

#define DOCTOR BUILD_ROOT "/tests/cuda/ptrain doctor --device cuda"

Test(doctor, passes_the_kernels_and_takes_a_lone_gpu_through_nccl)
{
    outcome got = expect_exit(0, DOCTOR);
    cr_expect_eq(count_occurrences(got.out, "0: Stand-in GPU, sm_90, 16.0 GiB"), 1, "%s", got.out);
    cr_expect_eq(count_occurrences(got.out, " ok: "), 3, "%s", got.out);
    cr_expect_eq(count_occurrences(got.out, "known result over nccl"), HAS_NCCL, "%s", got.out);
    cr_expect_null(strstr(got.err, "SLOW ATTENTION"), "%s", got.err);
}

Test(doctor, fails_on_a_kernel_that_faults_and_without_a_driver)
{
    outcome got = expect_exit(1, "STANDIN_FAIL=kernel:30 " DOCTOR);
    cr_expect_eq(count_occurrences(got.err, "a GPT-2 in fp32: op "), 1, "%s", got.err);
    got = expect_exit(1, "STANDIN_DRIVER=0 " DOCTOR);
    cr_expect_eq(count_occurrences(got.err, "no driver"), 1, "%s", got.err);
}
