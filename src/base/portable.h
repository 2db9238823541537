/* What declarations tell the compiler. */
#pragma once

/* Marks the few inline functions that CUDA kernels share with the host. */
#ifdef __CUDACC__
#define PT_PORTABLE static inline __host__ __device__
#else
#define PT_PORTABLE static inline
#endif

#define PT_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
