#include "cli/devices.h"

#include <stdlib.h>

#include "base/count.h"
#include "base/random.h"
#include "cli/host.h"
#include "comm/staged.h"
#include "parallel/tuning.h"

/* Large enough that copies run at the speed of the bus, and small enough to pin for every group. */
enum { STAGING_BYTES = 8 << 20 };

/* Hashes of the UUIDs of the GPUs that a process sees, in its own order. */
enum { MOST_GPUS = PT_JOB_DATA_BYTES / sizeof(uint64_t) - 1 };
typedef struct {
    uint64_t ids[MOST_GPUS];
    int n_gpus, preferred;
} gpu_view;

static pt_status find_gpus(pt_devices *d, pt_arena *arena, pt_error *err)
{
    PT_TRY(pt_cuda_load(&d->cuda, err));
    PT_TRY(d->cuda->probe(&d->system, err));
    d->gpus = PT_NEW(arena, pt_gpu, d->system.n_gpus);
    for (int gpu = 0; gpu < d->system.n_gpus; gpu++)
        PT_TRY(d->cuda->describe(gpu, &d->gpus[gpu], err));
    return PT_OK;
}

void pt_devices_set_variables(const pt_cluster_config *cluster)
{
    for (int i = 0; i < cluster->n_env_vars; i++)
        setenv(cluster->env_vars[i].name, cluster->env_vars[i].value, false);
}

pt_status pt_devices_choose(pt_devices *out, pt_arena *arena, pt_job *job, const pt_args *args,
                            pt_error *err)
{
    pt_cores cores = pt_host_cores(job->launched);
    int share = (int)pt_max(pt_min(cores.own, cores.node / job->node_ranks), 1);
    int threads = args->threads ? args->threads : share;
    *out = (pt_devices){
        .job = job,
        .on_gpu = args->device == PT_ANY_DEVICE ? pt_host_has_gpu() : args->device == PT_CUDA,
        .cpu = {.threads = threads, .spin = threads <= share && job->node_ranks <= cores.node},
    };
    /* Loading a kernel at its first launch takes a lock of the whole process, and can then wait for
     * a collective whose peer thread needs that lock. */
    if (args->ranks > 1)
        setenv("CUDA_MODULE_LOADING", "EAGER", false);
    /* Communicators run at once on several streams, and a graph forgets the order in which the host
     * queued them. Ranks that start them in different orders can deadlock. */
    setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", false);
    pt_status status = out->on_gpu ? find_gpus(out, arena, err) : PT_OK;
    if (status != PT_OK)
        pt_error_context(err, args->device == PT_CUDA
                                  ? "--device cuda"
                                  : "this job has a GPU, which only --device cpu leaves unused");
    return status;
}

static int count_takers(const uint64_t *taken, int n_ranks, uint64_t id)
{
    int count = 0;
    for (int rank = 0; rank < n_ranks; rank++)
        count += taken[rank] == id;
    return count;
}

/* In rank order, each takes the first of the least used GPUs that it sees, counting from the one
 * that it prefers. That is the one of its local rank where tasks see all, and its own where the
 * launcher has bound them. */
static pt_seat *deal_gpus(pt_arena *arena, const gpu_view *views, int world_size)
{
    pt_seat *seats = PT_NEW(arena, pt_seat, world_size);
    uint64_t *taken = PT_NEW(arena, uint64_t, world_size);
    for (int rank = 0; rank < world_size; rank++) {
        const uint64_t *ids = views[rank].ids;
        for (int i = 0, fewest = world_size; i < views[rank].n_gpus && fewest > 0; i++) {
            int gpu = (views[rank].preferred % views[rank].n_gpus + i) % views[rank].n_gpus;
            int takers = count_takers(taken, rank, ids[gpu]);
            if (takers < fewest) {
                fewest = takers;
                seats[rank].gpu = gpu;
            }
        }
        taken[rank] = ids[seats[rank].gpu];
    }
    for (int rank = 0; rank < world_size; rank++)
        seats[rank].n_sharing = count_takers(taken, world_size, taken[rank]);
    return seats;
}

static pt_status seat_ranks(pt_devices *d, pt_arena *arena, pt_error *err)
{
    gpu_view own = {.n_gpus = (int)pt_min(d->system.n_gpus, MOST_GPUS),
                    .preferred = d->job->local_rank};
    gpu_view *views = PT_NEW(arena, gpu_view, d->job->world_size);
    /* To NCCL, one card under two values of this variable is two GPUs on two hosts. */
    const char *host_id = getenv("NCCL_HOSTID");
    uint64_t host = host_id ? pt_random_named(0, host_id) : 0;
    for (int gpu = 0; gpu < own.n_gpus; gpu++)
        own.ids[gpu] = pt_random_named(host, d->gpus[gpu].uuid);
    PT_TRY(pt_job_gather(d->job, PT_OK, &own, sizeof own, views, err));
    d->seats = deal_gpus(arena, views, d->job->world_size);
    return PT_OK;
}

static pt_status load_nccl(pt_devices *d, pt_nccl_id *id, pt_error *err)
{
    const pt_nccl_api *nccl = d->cuda->nccl;
    pt_status status = nccl ? nccl->load(&d->nccl_version, err)
                            : pt_fail(err, PT_ERR_INPUT,
                                      "this build has no NCCL. Build it where nccl.h of 2.18 or "
                                      "later is installed, or use one GPU");
    if (status != PT_OK) {
        pt_error_context(err, "%d GPUs cannot work together", d->job->world_size);
        return status;
    }
    return d->job->leads ? nccl->new_id(id, err) : PT_OK;
}

static pt_status connect_nccl(pt_devices *d, pt_arena *arena, double timeout_s, pt_error *err)
{
    pt_nccl_id own = {{0}}, *ids = PT_NEW(arena, pt_nccl_id, d->job->world_size);
    PT_TRY(pt_job_gather(d->job, load_nccl(d, &own, err), &own, sizeof own, ids, err));
    d->transport = "nccl";
    d->over_nccl = true;
    d->nccl = (pt_nccl_setup){.id = ids[0],
                              .timeout_s = timeout_s,
                              .is_aborted = pt_job_is_aborted,
                              .lose_peer = pt_job_lose_peer,
                              .owes_last_words = pt_job_owes_last_words,
                              .say_last_words = pt_job_say_last_words};
    return PT_OK;
}

pt_status pt_devices_connect(pt_devices *d, pt_arena *arena, double timeout_s, pt_error *err)
{
    if (!d->on_gpu)
        return pt_job_connect(d->job, "CPU ranks", &d->transport, err);
    PT_TRY(seat_ranks(d, arena, err));
    /* NCCL refuses two ranks on one GPU. */
    for (int rank = 0; rank < d->job->world_size; rank++) {
        if (d->seats[rank].n_sharing == 1)
            continue;
        const char *who = pt_arena_printf(arena, "ranks that share a GPU (rank %d and %d more)",
                                          rank, d->seats[rank].n_sharing - 1);
        return pt_job_connect(d->job, who, &d->transport, err);
    }
    return d->job->world_size > 1 || d->nccl_alone ? connect_nccl(d, arena, timeout_s, err)
                                                   : pt_job_connect(d->job, "", &d->transport, err);
}

pt_status pt_devices_connect_for(pt_devices *d, pt_arena *arena, const pt_config *config,
                                 pt_error *err)
{
    PT_TRY(pt_devices_connect(d, arena, 60 * config->dist.distributed_timeout_minutes, err));
    d->cuda_options.without_cudnn = config->model.attention_backend >= PT_UNFUSED;
    if (d->over_nccl) {
        pt_tuning_apply(&d->nccl, arena, config);
        d->cuda_options.urgent_streams = pt_tuning_is_urgent(config);
    }
    return PT_OK;
}

pt_status pt_devices_open(const pt_devices *d, pt_comm *comm, pt_rank *out, pt_error *err)
{
    *out = (pt_rank){.comm = comm};
    if (!d->on_gpu)
        return pt_cpu_open(&out->device, d->cpu, err);
    pt_cuda_options options = d->cuda_options;
    options.gpu = d->seats[comm->rank].gpu;
    options.quiet |= comm->rank > 0;
    PT_TRY(d->cuda->open(&out->device, options, err));
    if (!d->over_nccl) {
        out->comm = pt_staged_comm(&out->arena, comm, out->device, STAGING_BYTES);
        return PT_OK;
    }
    pt_nccl_setup setup = d->nccl;
    setup.job = comm;
    return d->cuda->nccl->open(&out->comm, out->device, &setup, err);
}

pt_status pt_devices_close(pt_rank *rank, pt_status status)
{
    if (status != PT_OK)
        rank->comm->api->abort(rank->comm);
    if (rank->device)
        rank->device->api->close(rank->device);
    pt_arena_free(&rank->arena);
    return status;
}
