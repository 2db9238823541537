/* Marks the few inline functions that CUDA kernels share with the host. */
#pragma once

#ifdef __CUDACC__
#define PT_PORTABLE static inline __host__ __device__
#else
#define PT_PORTABLE static inline
#endif
