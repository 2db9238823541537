/* The plug-in's entry. */
#include "context.h"
#include "device/cuda_build.h"

static const pt_cuda_plugin plugin = {};

extern "C" __attribute__((visibility("default")))
const pt_cuda_export pt_cuda_entry = {PT_CUDA_STAMP, &plugin};
