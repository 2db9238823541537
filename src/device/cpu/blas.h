/* OpenBLAS, which multiplies matrices where no kernel of ours has been measured to do better. */
#pragma once

#include <cblas.h>

#include "base/error.h"

typedef __typeof__(cblas_sgemm) pt_sgemm;

/* Yields a product that runs on the calling thread alone, and that many threads may call at once.
 * The library is loaded only now, because loading it starts a thread for every core. It stays
 * until the process ends. */
pt_status pt_blas_load(pt_sgemm **out, pt_error *err);
