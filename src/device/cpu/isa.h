/* The instruction sets that the CPU's kernels are compiled for. */
#pragma once

#include <stdbool.h>

/* Sets with wider vectors come later. The baseline is SSE2 on x86-64 and NEON on AArch64. */
typedef enum { PT_ISA_BEST, PT_ISA_BASELINE, PT_ISA_AVX2, PT_ISA_AVX512 } pt_isa;

bool pt_cpu_supports(pt_isa isa);

/* One core's fp32 FLOPs a second on multiply-adds in registers. Measuring takes 4 ms. */
double pt_cpu_peak_flops(pt_isa isa);
