/* The plug-in's entry: what CUDA this machine has, and whether that will do. */
#include <stdio.h>
#include <stdlib.h>
#include <string>

#include "architectures.h"
#include "device.h"
#include "device/cuda_build.h"
#include "nccl_library.h"

namespace pt
{
namespace
{

constexpr int architectures[] = {PT_CUDA_ARCHITECTURES};

/* Returns "13.0" for 13000. */
std::string cuda_version(int number)
{
    return std::to_string(number / 1000) + "." + std::to_string(number % 1000 / 10);
}

pt_status count_gpus(int *n_gpus, pt_error *err)
{
    int driver = 0;
    cudaDriverGetVersion(&driver);
    cudaError_t result = cudaGetDeviceCount(n_gpus);
    if (result == cudaSuccess && *n_gpus > 0)
        return PT_OK;

    /* Within a major version, an older driver runs a newer runtime. */
    std::string needed = cuda_version(CUDART_VERSION / 1000 * 1000);
    if (driver == 0 || result == cudaErrorStubLibrary)
        return pt_fail(err, PT_ERR_INPUT,
                       "CUDA needs an NVIDIA driver for CUDA %s or later, and no driver "
                       "(libcuda.so.1) was found. Install one, or give this container the GPUs",
                       needed.c_str());
    if (result == cudaErrorInsufficientDriver)
        return pt_fail(err, PT_ERR_INPUT,
                       "this build needs an NVIDIA driver for CUDA %s or later, and found one for "
                       "CUDA %s. Update the driver, or build with an older toolkit",
                       needed.c_str(), cuda_version(driver).c_str());
    if (result != cudaSuccess && result != cudaErrorNoDevice)
        return pt_fail(err, PT_ERR_INPUT,
                       "the driver, for CUDA %s, did not start: %s (error %d). See nvidia-smi",
                       cuda_version(driver).c_str(), cudaGetErrorString(result), result);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    std::string setting = visible ? "\"" + std::string(visible) + "\"" : "not set";
    return pt_fail(err, PT_ERR_INPUT,
                   "CUDA needs a GPU, and the driver, for CUDA %s, found no GPU; "
                   "CUDA_VISIBLE_DEVICES is %s",
                   cuda_version(driver).c_str(), setting.c_str());
}

pt_status probe(pt_cuda_system *out, pt_error *err) noexcept
{
    PT_TRY(count_gpus(&out->n_gpus, err));
    int driver = 0, runtime = 0;
    cudaDriverGetVersion(&driver);
    cudaRuntimeGetVersion(&runtime);
    size_t cublas = cublasLtGetVersion();
    std::string cudnn = cudnn_version();
    snprintf(out->libraries, sizeof out->libraries,
             "driver %s, runtime %s, cuBLASLt %zu.%zu.%zu, %s", cuda_version(driver).c_str(),
             cuda_version(runtime).c_str(), cublas / 10000, cublas / 100 % 100, cublas % 100,
             (cudnn.empty() ? "no cuDNN" : "cuDNN " + cudnn).c_str());
    return PT_OK;
}

/* Formats a UUID as nvidia-smi does, less "GPU-". */
std::string uuid_text(const cudaUUID_t &uuid)
{
    std::string text;
    for (int i = 0; i < PT_LENGTH(uuid.bytes); i++) {
        char digits[3];
        snprintf(digits, sizeof digits, "%02x", static_cast<unsigned char>(uuid.bytes[i]));
        text += i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "";
        text += digits;
    }
    return text;
}

pt_status describe(int gpu, pt_gpu *out, pt_error *err) noexcept
{
    int n_gpus = 0;
    PT_TRY(count_gpus(&n_gpus, err));
    if (gpu < 0 || gpu >= n_gpus)
        return pt_fail(err, PT_ERR_INPUT, "CUDA GPU %d is needed, and this process sees only %d",
                       gpu, n_gpus);
    cudaDeviceProp properties;
    cudaError_t result = cudaGetDeviceProperties(&properties, gpu);
    if (result != cudaSuccess)
        return pt_fail(err, PT_ERR_RUN, "CUDA could not describe GPU %d: %s (error %d)", gpu,
                       cudaGetErrorString(result), result);
    snprintf(out->name, sizeof out->name, "%s", properties.name);
    snprintf(out->uuid, sizeof out->uuid, "%s", uuid_text(properties.uuid).c_str());
    out->sm = 10 * properties.major + properties.minor;
    out->total_bytes = properties.totalGlobalMem;
    return PT_OK;
}

/* Machine code runs on later cards of its major version, and PTX on any later card. */
pt_status check_architecture(int index, const pt_gpu &gpu, pt_error *err)
{
    std::string held;
    for (int sm : architectures) {
        bool has_ptx = sm == architectures[PT_LENGTH(architectures) - 1];
        if (gpu.sm >= sm && (has_ptx || gpu.sm / 10 == sm / 10))
            return PT_OK;
        held += "sm_" + std::to_string(sm) + (has_ptx ? " and later" : ", ");
    }
    return pt_fail(err, PT_ERR_INPUT,
                   "CUDA GPU %d (%s) is sm_%d, and this build needs one of %s. %s", index, gpu.name,
                   gpu.sm, held.c_str(),
                   gpu.sm < 80 ? "Cards before Ampere (sm_80) are not supported"
                               : "Add it to the build option gpu_architectures");
}

pt_status open(pt_device **out, pt_cuda_options options, pt_error *err) noexcept
{
    pt_gpu gpu;
    PT_TRY(describe(options.gpu, &gpu, err));
    PT_TRY(check_architecture(options.gpu, gpu, err));
    return open_device(out, options, gpu, err);
}

const pt_cuda_plugin plugin = {
    .probe = probe,
    .describe = describe,
    .open = open,
    .nccl = nccl_api(),
};

} // namespace
} // namespace pt

extern "C" __attribute__((visibility("default")))
const pt_cuda_export pt_cuda_entry = {PT_CUDA_STAMP, &pt::plugin};
