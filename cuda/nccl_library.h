/* NCCL's functions. The library is loaded on demand, since one GPU trains without it. */
#pragma once

#include "context.h"

extern "C" {
#include "comm/nccl.h"
}

#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

/* Earlier versions crash or hang when non-blocking communicators are polled, as ours are. */
#define PT_NCCL_OLDEST 22700
#if NCCL_VERSION_CODE >= PT_NCCL_OLDEST
#define PT_HAVE_NCCL 1
#endif

namespace pt
{

/* Returns null in a build without NCCL's header. */
const pt_nccl_api *nccl_api();

#if PT_HAVE_NCCL
/* clang-format off */
#define PT_NCCL_FUNCTIONS(X) \
    X(ncclGetVersion) X(ncclGetErrorString) X(ncclGetLastError) X(ncclGetUniqueId) \
    X(ncclCommInitRankConfig) X(ncclCommSplit) X(ncclCommCount) X(ncclCommUserRank) \
    X(ncclCommGetAsyncError) X(ncclCommFinalize) X(ncclCommDestroy) X(ncclCommAbort) \
    X(ncclAllGather) X(ncclReduceScatter) X(ncclAllReduce) \
    X(ncclGroupStart) X(ncclGroupEnd) X(ncclSend) X(ncclRecv)
/* clang-format on */

struct nccl_library {
#define PT_MEMBER(name) decltype(&::name) name; /* NOLINT(bugprone-macro-parentheses) */
    PT_NCCL_FUNCTIONS(PT_MEMBER)
#undef PT_MEMBER
    int version;
    pt_error refusal; /* Why the library cannot be used; empty if it can. */
};

/* The first call loads the library. */
const nccl_library &nccl();

/* NCCL's words for a failure. */
pt_error nccl_describe(ncclResult_t result);

pt_status nccl_open(pt_comm **out, pt_device *device, const pt_nccl_setup *setup,
                    pt_error *err) noexcept;
#endif

} // namespace pt
