/* Chooses the device of a job and the GPU of each rank, and opens a rank's device and communicator.
 *
 * Every process calls choose, pt_job_agree with `on_gpu` in its identity, connect and pt_job_run;
 * and there each rank calls open and close. */
#pragma once

#include "cli/args.h"
#include "cli/seats.h"
#include "comm/launch/job.h"
#include "comm/nccl.h"
#include "device/cpu/cpu.h"
#include "device/cuda/plugin.h"

typedef struct {
    pt_job *job;

    /* pt_devices_choose sets these. */
    bool on_gpu;        /* It is set even if choosing fails. */
    pt_cpu_options cpu; /* A GPU run uses these too, for its checks against the CPU. */
    int n_cores;        /* A rank's share of the node's cores. */
    const pt_cuda_plugin *cuda;
    pt_cuda_system system;
    pt_gpu *gpus; /* The GPUs that this process sees. */

    bool nccl_alone; /* The caller may set it, to send even a world of one through NCCL. */

    /* pt_devices_connect sets these. The caller may change the options afterwards. */
    const char *transport; /* "threads", "mpi" or "nccl". */
    bool over_nccl;
    int nccl_version;
    pt_seat *seats; /* Each rank's GPU. NULL on the CPU. */
    pt_cuda_options cuda_options;
    pt_nccl_setup nccl;
} pt_devices;

/* Exports env_vars, and must precede pt_devices_choose. As in Megatron-Bridge, the configuration
 * only gives defaults. */
void pt_devices_set_variables(const pt_cluster_config *cluster);

/* Chooses CUDA where this process has a GPU or --device asks for it. A GPU that is unusable is an
 * error. */
pt_status pt_devices_choose(pt_devices *out, pt_arena *arena, pt_job *job, const pt_args *args,
                            pt_error *err);

/* Assigns the GPUs to ranks and readies the transport. It is a step of the job, as in
 * comm/launch/job.h. `timeout_s` is the one for pt_job_run. */
pt_status pt_devices_connect(pt_devices *devices, pt_arena *arena, double timeout_s, pt_error *err);

/* Does the same with a configuration's time-out and its options for attention and for NCCL. */
pt_status pt_devices_connect_for(pt_devices *devices, pt_arena *arena, const pt_config *config,
                                 pt_error *err);

typedef struct {
    pt_device *device;
    pt_comm *comm;
    pt_arena arena; /* Holds all that must outlast the device. */
} pt_rank;

/* Opens a rank's device and communicator. `comm` is what pt_job_run gave the rank. Collective.
 * Close `out` whatever the outcome. */
pt_status pt_devices_open(const pt_devices *devices, pt_comm *comm, pt_rank *out, pt_error *err);

/* Closes the rank's device and returns `status`. A failure aborts the job first. */
pt_status pt_devices_close(pt_rank *rank, pt_status status);
