#include "cli/seats.h"

#include <stdlib.h>

#include "base/count.h"
#include "base/random.h"
#include "comm/collectives/waiting.h"

_Static_assert(sizeof(pt_gpu_view) <= PT_JOB_DATA_BYTES, "ranks gather their views");

/* Beside the rank's own thread, NCCL starts one for each call, and its network proxies spin. */
enum { WANTED_CORES = 4 };

pt_gpu_view pt_seats_view(const pt_job *job, const pt_gpu *gpus, int n_gpus, int n_cores)
{
    /* To NCCL, one card under two values of this variable is two GPUs on two hosts. */
    const char *host_id = getenv("NCCL_HOSTID");
    uint64_t salt = host_id ? pt_random_named(0, host_id) : 0;
    pt_gpu_view view = {.host = host_id ? salt : pt_random_named(0, pt_host_here().name),
                        .n_gpus = (int)pt_min(n_gpus, PT_MOST_GPUS),
                        .preferred = job->local_rank,
                        .n_cores = n_cores};
    for (int gpu = 0; gpu < view.n_gpus; gpu++)
        view.ids[gpu] = pt_random_named(salt, gpus[gpu].uuid);
    return view;
}

static int count_id(const uint64_t *ids, int n_ids, uint64_t id)
{
    int count = 0;
    for (int i = 0; i < n_ids; i++)
        count += ids[i] == id;
    return count;
}

/* In rank order, each rank takes the first of the least used GPUs that it sees, counting from the
 * one that it prefers. That is the one of its local rank where tasks see all, and its own where the
 * launcher has bound them. */
pt_seat *pt_seats_assign(pt_arena *arena, const pt_gpu_view *views, int world_size)
{
    pt_seat *seats = PT_NEW(arena, pt_seat, world_size);
    uint64_t *taken = PT_NEW(arena, uint64_t, world_size);
    for (int rank = 0; rank < world_size; rank++) {
        const pt_gpu_view *view = &views[rank];
        for (int i = 0, fewest = world_size; i < view->n_gpus && fewest > 0; i++) {
            int gpu = (view->preferred % view->n_gpus + i) % view->n_gpus;
            int takers = count_id(taken, rank, view->ids[gpu]);
            if (takers < fewest) {
                fewest = takers;
                seats[rank].gpu = gpu;
            }
        }
        taken[rank] = view->ids[seats[rank].gpu];
    }
    for (int rank = 0; rank < world_size; rank++)
        seats[rank].n_sharing = count_id(taken, world_size, taken[rank]);
    return seats;
}

static void warn_of_hidden_gpus(const pt_gpu_view *views, const pt_seat *seats, int world_size)
{
    for (int rank = 0; rank < world_size; rank++) {
        for (int peer = 0; peer < world_size; peer++) {
            if (views[peer].host != views[rank].host ||
                count_id(views[rank].ids, views[rank].n_gpus, views[peer].ids[seats[peer].gpu]))
                continue;
            fprintf(stderr,
                    "ptrain: warning: rank %d cannot see the GPU of rank %d on its own node, so "
                    "NCCL may fail or do without NVLink. Let each task see all of its node's GPUs: "
                    "under Slurm, use --gpus-per-node or --gpu-bind=none\n",
                    rank, peer);
            return;
        }
    }
}

static void warn_of_few_cores(const pt_gpu_view *views, int world_size)
{
    bool spans_nodes = false;
    int poorest = 0;
    for (int rank = 1; rank < world_size; rank++) {
        spans_nodes |= views[rank].host != views[0].host;
        poorest = views[rank].n_cores < views[poorest].n_cores ? rank : poorest;
    }
    if (spans_nodes && views[poorest].n_cores < WANTED_CORES)
        fprintf(stderr,
                "ptrain: warning: rank %d has %d of the %d cores that NCCL wants for traffic "
                "between nodes. Give it more, as with Slurm's --cpus-per-task %d or mpirun's "
                "--bind-to none\n",
                poorest, views[poorest].n_cores, WANTED_CORES, WANTED_CORES);
}

void pt_seats_warn(const pt_gpu_view *views, const pt_seat *seats, int world_size)
{
    warn_of_hidden_gpus(views, seats, world_size);
    warn_of_few_cores(views, world_size);
}
