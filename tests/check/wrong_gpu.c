/* A CUDA plug-in whose one GPU is the CPU, with a rotation that is never inverted. */
#include "device/cpu/cpu.h"
#include "device/cuda/plugin.h"
#include "device/cuda_build.h"

static pt_device_api wrong;
static const pt_device_api *right;

static void launch(pt_stream *stream, const pt_op *op)
{
    pt_op changed = *op;
    if (op->kind == PT_OP_ROPE)
        changed.rope.inverse = false;
    right->launch(stream, &changed);
}

static pt_status probe(pt_cuda_system *out, pt_error *err)
{
    (void)err;
    *out = (pt_cuda_system){1, "no libraries"};
    return PT_OK;
}

static pt_status describe(int gpu, pt_gpu *out, pt_error *err)
{
    (void)gpu, (void)err;
    *out = (pt_gpu){"Wrong GPU", "0", 90, 1 << 30};
    return PT_OK;
}

static pt_status open_gpu(pt_device **out, pt_cuda_options options, pt_error *err)
{
    (void)options;
    PT_TRY(pt_cpu_open(out, (pt_cpu_options){.threads = 1}, err));
    right = (*out)->api;
    wrong = *right;
    wrong.launch = launch;
    (*out)->api = &wrong;
    return PT_OK;
}

static const pt_cuda_plugin plugin = {.probe = probe, .describe = describe, .open = open_gpu};
const pt_cuda_export pt_cuda_entry = {PT_CUDA_STAMP, &plugin};
