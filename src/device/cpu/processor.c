#include "device/cpu/processor.h"

#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "base/clock.h"

#if defined(__x86_64__)
/* Older compilers' __builtin_cpu_supports() has no name for it. */
static bool has_f16c(void)
{
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}
#endif

const pt_kernels *pt_processor_kernels(pt_isa isa)
{
#if defined(__x86_64__)
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (avx512 && (isa == PT_ISA_AVX512 || isa == PT_ISA_BEST))
        return &pt_kernel_table_avx512;
    if (avx2 && (isa == PT_ISA_AVX2 || isa == PT_ISA_BEST))
        return &pt_kernel_table_avx2;
#endif
    return isa == PT_ISA_BASELINE || isa == PT_ISA_BEST ? &pt_kernel_table_baseline : NULL;
}

bool pt_cpu_supports(pt_isa isa)
{
    return pt_processor_kernels(isa) != NULL;
}

/* The best of short bursts, so that other work on the machine does not lower it. */
double pt_cpu_peak_flops(pt_isa isa)
{
    enum { ROUNDS_A_BURST = 10000 };
    const pt_kernels *kernels = pt_processor_kernels(isa);
    double best = 0;
    for (double end = pt_clock_seconds() + 4e-3; best == 0 || pt_clock_seconds() < end;) {
        double began = pt_clock_seconds(), flops = kernels->multiply_add(ROUNDS_A_BURST);
        best = fmax(best, flops / (pt_clock_seconds() - began));
    }
    return best;
}

#if defined(PT_HAVE_PAIRS)
pt_pair_product pt_kernel_matmul_by_dots_avx512, pt_kernel_matmul_by_tiles_avx512;
pt_block_product pt_kernel_product_by_dots_avx512;

/* Returns a suffix for the instruction set's name. */
static const char *find_pairs(pt_runner *runner)
{
    enum { AMX_BF16_AND_TILES = 1 << 22 | 1 << 24, AVX512_BF16 = 1 << 5 };
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned eax = 0, ebx, ecx, edx = 0;
    __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
    /* Processors that have tiles are no faster with dot products than in fp32. */
    if ((edx & AMX_BF16_AND_TILES) == AMX_BF16_AND_TILES) {
        if (syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0)
            runner->multiply_pairs = pt_kernel_matmul_by_tiles_avx512;
        return " and AMX";
    }
    bool has_dots =
        eax >= 1 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax & AVX512_BF16;
    if (has_dots) {
        runner->multiply_pairs = pt_kernel_matmul_by_dots_avx512;
        runner->multiply_rounded = pt_kernel_product_by_dots_avx512;
    }
    return " with bf16";
}
#else
static const char *find_pairs(pt_runner *runner)
{
    (void)runner;
    return "";
}
#endif

/* The trial multiplies small whole numbers, whose sums are exact in any order. */
bool pt_processor_pairs_agree(const pt_runner *runner)
{
    enum { SIDE = 40, COUNT = SIDE * SIDE };
    uint16_t values[2 * COUNT];
    for (int i = 0; i < 2 * COUNT; i++)
        pt_float_store(PT_BF16, values, i, (float)(pt_random_32(0, i) % 15) - 7);
    float products[2][COUNT];
    pt_runner runners[2] = {*runner, *runner};
    runners[0].multiply_pairs = NULL;
    for (int i = 0; i < 2; i++) {
        pt_op op = {PT_OP_MATMUL,
                    .matmul = {.out = pt_matrix_of(products[i], PT_F32, SIDE, SIDE),
                               .a = pt_matrix_of(values, PT_BF16, SIDE, SIDE),
                               .b = pt_matrix_of(values + COUNT, PT_BF16, SIDE, SIDE)}};
        runner->kernels->of_kind[PT_OP_MATMUL](&runners[i], &op);
    }
    for (int i = 0; i < COUNT; i++)
        if (products[0][i] != products[1][i])
            return false;
    return true;
}

const char *pt_processor_offer_pairs(pt_runner *runner)
{
    const char *name = "";
    if (runner->kernels == pt_processor_kernels(PT_ISA_AVX512))
        name = find_pairs(runner);
    if (runner->multiply_pairs && !pt_processor_pairs_agree(runner)) {
        fputs("ptrain: warning: this processor's bf16 products failed their trial, so fp32's stand "
              "in\n",
              stderr);
        runner->multiply_pairs = NULL;
        runner->multiply_rounded = NULL;
    }
    return runner->multiply_pairs ? name : "";
}
