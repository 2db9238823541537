/* Preloaded into ptrain, in front of the stand-ins: prints what NCCL is asked for, and brings about
 * what the variables name.
 *
 *   SPY_FROZEN   the rank that stops for good at its second all-reduce
 *   SPY_SIGNAL   what rank 1 raises at its second all-reduce
 *   SPY_BUSY_S   after a rank's first all-reduce, its GPU seems to compute for this long
 *   SPY_LATE_S   rank 1 is this late for its second all-reduce
 *   SPY_STALL    if set, a look for the file "aborted" never ends
 *   SPY_NOTES    if set, prints each reading of another rank's note
 *   SPY_SQUASH   if set, every folder seems to be another user's, and open to all */
#include <ctype.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <nccl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

#define NEXT(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static _Thread_local int own_rank, n_all_reduces;

static double setting(const char *name, double otherwise)
{
    const char *text = getenv(name);
    return text ? strtod(text, NULL) : otherwise;
}

static int shown(int option)
{
    return option == NCCL_CONFIG_UNDEF_INT ? -1 : option;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    int gpu = -1;
    cudaGetDevice(&gpu);
    own_rank = rank;
    dprintf(STDERR_FILENO, "spy: rank %d on GPU %d\n", rank,
            gpu + (int)setting("STANDIN_FIRST", 0));
    const char *loading = getenv("CUDA_MODULE_LOADING");
    dprintf(STDERR_FILENO, "spy: kernels load %s\n", loading ? loading : "by default");
    return NEXT(ncclCommInitRankConfig)(comm, nranks, commId, rank, config);
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm,
                           ncclConfig_t *config)
{
    dprintf(STDERR_FILENO, "spy: %s has CTAs %d to %d, cluster %d, net %s, SHARP %d\n",
            config->commName, shown(config->minCTAs), shown(config->maxCTAs),
            shown(config->cgaClusterSize), config->netName ? config->netName : "any",
            shown(config->collnetEnable));
    return NEXT(ncclCommSplit)(comm, color, key, newcomm, config);
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    n_all_reduces++;
    while (n_all_reduces == 2 && own_rank == (int)setting("SPY_FROZEN", -1))
        pause();
    if (n_all_reduces == 2 && own_rank == 1 && getenv("SPY_SIGNAL"))
        raise((int)setting("SPY_SIGNAL", 0));
    if (n_all_reduces == 2 && own_rank == 1)
        pt_clock_sleep(setting("SPY_LATE_S", 0));
    return NEXT(ncclAllReduce)(sendbuff, recvbuff, count, datatype, op, comm, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    static _Thread_local pt_wait busy;
    cudaError_t result = NEXT(cudaEventQuery)(event);
    if (result == cudaSuccess && n_all_reduces > 0 &&
        pt_wait_seconds(&busy) < setting("SPY_BUSY_S", 0))
        return cudaErrorNotReady;
    return result;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned int flags, int priority)
{
    if (priority < 0)
        dprintf(STDERR_FILENO, "spy: an urgent stream\n");
    return NEXT(cudaStreamCreateWithPriority)(pStream, flags, priority);
}

int faccessat(int fd, const char *file, int type, int flag)
{
    if (getenv("SPY_STALL") && strcmp(file, "aborted") == 0) {
        dprintf(STDERR_FILENO, "spy: the file system stalls\n");
        for (;;)
            pause();
    }
    return NEXT(faccessat)(fd, file, type, flag);
}

int openat(int fd, const char *file, int oflag, ...)
{
    va_list rest;
    va_start(rest, oflag);
    mode_t mode = oflag & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (getenv("SPY_NOTES") && isdigit(file[0]))
        dprintf(STDERR_FILENO, "spy: reads the note %s\n", file);
    return NEXT(openat)(fd, file, oflag, mode);
}

int fstat(int fd, struct stat *buf)
{
    int result = NEXT(fstat)(fd, buf);
    if (result == 0 && S_ISDIR(buf->st_mode) && getenv("SPY_SQUASH")) {
        buf->st_uid = geteuid() + 1;
        buf->st_mode |= S_IRWXG | S_IRWXO;
    }
    return result;
}
