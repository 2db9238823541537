#include "device/cpu/blas.h"

#include <dlfcn.h>
#include <pthread.h>

#define LIBRARY "libopenblas.so.0"
#define ADVICE "install its pthread build (libopenblas0-pthread on Debian)"

static pt_status load_library(pt_sgemm **out, pt_error *err)
{
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return pt_fail(err, PT_ERR_RUN, "could not load OpenBLAS: %s; " ADVICE, dlerror());
    int (*get_parallel)(void) = dlsym(library, "openblas_get_parallel");
    int (*get_threads)(void) = dlsym(library, "openblas_get_num_threads");
    void (*set_threads)(int) = dlsym(library, "openblas_set_num_threads");
    int (*end_threads)(void) = dlsym(library, "blas_thread_shutdown_");
    *out = dlsym(library, "cblas_sgemm");
    if (!get_parallel || !get_threads || !set_threads || !*out)
        return pt_fail(err, PT_ERR_RUN, LIBRARY " lacks functions that OpenBLAS has; " ADVICE);

    /* Called from several threads, the serial build gives wrong sums and the OpenMP one stalls. */
    if (get_parallel() != OPENBLAS_THREAD)
        return pt_fail(err, PT_ERR_RUN,
                       LIBRARY " is the %s build of OpenBLAS, which threads cannot share; " ADVICE,
                       get_parallel() == OPENBLAS_SEQUENTIAL ? "serial" : "OpenMP");
    if (get_threads() > 1) {
        set_threads(1);
        if (end_threads)
            end_threads();
    }
    return PT_OK;
}

pt_status pt_blas_load(pt_sgemm **out, pt_error *err)
{
    /* Static, because the library's settings belong to the whole process. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    pt_status status = load_library(out, err);
    pthread_mutex_unlock(&lock);
    return status;
}
