/* Gives each rank one of the GPUs that its process sees, and finds placements that hinder NCCL. */
#pragma once

#include "base/arena.h"
#include "comm/launch/job.h"
#include "device/cuda/plugin.h"

enum { PT_MOST_GPUS = 60 };

/* What a rank's process tells the others about its machine. */
typedef struct {
    /* Hashes of the host and of each GPU, in the process's own order. */
    uint64_t host, ids[PT_MOST_GPUS];
    int n_gpus, preferred, n_cores;
} pt_gpu_view;

typedef struct {
    int gpu;       /* The GPU's index among those that the rank's process sees. */
    int n_sharing; /* Ranks on that GPU, this one included. */
} pt_seat;

/* Describes this process's machine. `n_cores` is a rank's share of the node's cores. */
pt_gpu_view pt_seats_view(const pt_job *job, const pt_gpu *gpus, int n_gpus, int n_cores);

pt_seat *pt_seats_assign(pt_arena *arena, const pt_gpu_view *views, int world_size);

/* Prints a warning if a rank cannot see a neighbour's GPU, or has too few cores for the network. */
void pt_seats_warn(const pt_gpu_view *views, const pt_seat *seats, int world_size);
