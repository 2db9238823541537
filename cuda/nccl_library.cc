#include "nccl_library.h"

#include <dlfcn.h>

namespace pt
{

#if PT_HAVE_NCCL
namespace
{

pt_status find_functions(nccl_library &library, pt_error *err)
{
    /* An NCCL that is in the process already, as by LD_PRELOAD, comes first. */
    void *from = RTLD_DEFAULT;
    if (!dlsym(from, "ncclGetVersion") && !(from = dlopen("libnccl.so.2", RTLD_NOW)))
        return pt_fail(err, PT_ERR_INPUT,
                       "NCCL 2.27 or later is needed, and none was found (%s). Install it, or add "
                       "its folder to LD_LIBRARY_PATH",
                       dlerror());
    const char *missing = nullptr;
#define PT_FIND(name)                                                                              \
    library.name = reinterpret_cast<decltype(library.name)>(dlsym(from, #name));                   \
    missing = library.name ? missing : #name;
    PT_NCCL_FUNCTIONS(PT_FIND)
#undef PT_FIND
    if (library.ncclGetVersion)
        library.ncclGetVersion(&library.version);
    if (missing || library.version < PT_NCCL_OLDEST)
        return pt_fail(
            err, PT_ERR_INPUT,
            "NCCL 2.27 or later is needed, and the one found has the version code %d%s%s",
            library.version, missing ? " and lacks " : "", missing ? missing : "");
    return PT_OK;
}

pt_status load(int *version, pt_error *err) noexcept
{
    *version = nccl().version;
    if (!nccl().refusal.message[0])
        return PT_OK;
    *err = nccl().refusal;
    return PT_ERR_INPUT;
}

pt_status new_id(pt_nccl_id *out, pt_error *err) noexcept
{
    static_assert(sizeof(pt_nccl_id) == sizeof(ncclUniqueId));
    ncclResult_t result = nccl().ncclGetUniqueId(reinterpret_cast<ncclUniqueId *>(out));
    if (result == ncclSuccess)
        return PT_OK;
    return pt_fail(err, PT_ERR_RUN, "NCCL could not listen for the other ranks: %s",
                   nccl_describe(result).message);
}

} // namespace

const nccl_library &nccl()
{
    static const nccl_library loaded = [] {
        nccl_library library = {};
        find_functions(library, &library.refusal);
        return library;
    }();
    return loaded;
}

pt_error nccl_describe(ncclResult_t result)
{
    const char *detail = nccl().ncclGetLastError(nullptr);
    bool has_detail = detail && *detail;
    pt_error text;
    pt_error_set(&text, "%s%s%.512s", nccl().ncclGetErrorString(result), has_detail ? "; " : "",
                 has_detail ? detail : "");
    return text;
}

const pt_nccl_api *nccl_api()
{
    static const pt_nccl_api api = {.load = load, .new_id = new_id, .open = nccl_open};
    return &api;
}
#else
const pt_nccl_api *nccl_api()
{
    return nullptr;
}
#endif

} // namespace pt
