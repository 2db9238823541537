/* The CUDA plug-in as the executable sees it. Nothing else in src/ depends on CUDA. */
#pragma once

#include <limits.h>

#include "device/device.h"

typedef struct {
    int n_gpus;          /* How many this process sees; at least 1. */
    char libraries[256]; /* "driver 13.0, runtime 13.0, cuBLASLt 13.1.0, cuDNN 9.19.0" */
} pt_cuda_system;

typedef struct {
    char name[256];
    char uuid[40]; /* The same in every process, whichever GPUs it sees. */
    int sm;        /* 90 for compute capability 9.0. */
    int64_t total_bytes;
} pt_gpu;

typedef struct {
    int gpu; /* Among those that this process sees. */
    bool without_cudnn;
    bool plain_attention; /* Neither cuDNN nor our flash kernels: no tensor cores. */
    bool may_not_repeat;  /* Faster kernels may be used whose bits differ from run to run. */
    bool urgent_streams;  /* Side streams go first when a multiprocessor comes free. */
    bool quiet;           /* Another rank prints the warnings that all would give. */
} pt_cuda_options;

/* Messages say what was needed and what was found. */
typedef struct {
    /* Fails without a driver, with one that is too old, or with no GPU. */
    pt_status (*probe)(pt_cuda_system *out, pt_error *err);
    pt_status (*describe)(int gpu, pt_gpu *out, pt_error *err);

    /* Fails for a card that the plug-in holds no code for. Threads may open one GPU each, or the
     * same one. */
    pt_status (*open)(pt_device **out, pt_cuda_options options, pt_error *err);

    const struct pt_nccl_api *nccl; /* See comm/nccl.h. NULL in a build without NCCL. */
} pt_cuda_plugin;

/* The plug-in's one symbol, `pt_cuda_entry`. Its layout is the same in every build. */
typedef struct {
    const char *stamp; /* PT_CUDA_STAMP. */
    const pt_cuda_plugin *plugin;
} pt_cuda_export;

/* Looks for libptrain-cuda.so beside the executable, and then where it is installed. */
bool pt_cuda_find(char path[PATH_MAX]);

/* Loads it for the life of the process. A plug-in of another build is refused. */
pt_status pt_cuda_load(const pt_cuda_plugin **out, pt_error *err);
