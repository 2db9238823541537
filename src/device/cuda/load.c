/* Finds and loads the CUDA plug-in. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "device/cuda/plugin.h"
#include "device/cuda_build.h"

#define PLUGIN "libptrain-cuda.so"

static pt_status load(const char *path, const pt_cuda_plugin **out, pt_error *err)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return pt_fail(err, PT_ERR_INPUT,
                       "could not load the CUDA plug-in \"%s\": %s. If a library is missing, add "
                       "its folder to LD_LIBRARY_PATH, or build again with this machine's CUDA",
                       path, dlerror());
    const pt_cuda_export *entry = dlsym(library, "pt_cuda_entry");
    if (!entry || strcmp(entry->stamp, PT_CUDA_STAMP) != 0) {
        dlclose(library);
        return pt_fail(err, PT_ERR_INPUT,
                       "the CUDA plug-in \"%s\" belongs to another build of ptrain; build and "
                       "install the two together",
                       path);
    }
    *out = entry->plugin;
    return PT_OK;
}

pt_status pt_cuda_load(const pt_cuda_plugin **out, pt_error *err)
{
    char folder[PATH_MAX] = "", beside[sizeof folder + sizeof PLUGIN];
    if (readlink("/proc/self/exe", folder, sizeof folder - 1) < 0)
        return pt_fail(err, PT_ERR_RUN, "could not look for the CUDA plug-in: /proc/self/exe: %s",
                       strerror(errno));
    *strrchr(folder, '/') = '\0';
    snprintf(beside, sizeof beside, "%s/" PLUGIN, folder);

    const char *installed = PT_CUDA_INSTALL_DIR "/" PLUGIN;
    if (pt_file_exists(beside))
        return load(beside, out, err);
    if (pt_file_exists(installed))
        return load(installed, out, err);
    return pt_fail(err, PT_ERR_INPUT,
                   "the CUDA plug-in was not built: " PLUGIN " is in neither \"%s\" nor \"%s\". "
                   "Build again with the CUDA toolkit's nvcc on PATH, and -Dcuda=enabled",
                   folder, PT_CUDA_INSTALL_DIR);
}
