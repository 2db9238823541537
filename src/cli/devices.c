#include "cli/devices.h"

#include <stdlib.h>

#include "base/count.h"
#include "cli/host.h"
#include "comm/collectives/staged.h"
#include "parallel/determinism.h"
#include "parallel/tuning.h"

/* The staging buffer is large enough that copies run at the speed of the bus, and small enough to
 * pin for every group. */
enum { STAGING_BYTES = 8 << 20 };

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
        .n_cores = share,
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

static pt_status load_nccl(pt_devices *d, pt_nccl_id *id, pt_error *err)
{
    const pt_nccl_api *nccl = d->cuda->nccl;
    pt_status status = nccl ? nccl->load(&d->nccl_version, err)
                            : pt_fail(err, PT_ERR_INPUT,
                                      "this build has no NCCL. Build it where nccl.h of 2.27 or "
                                      "later is installed, or use one GPU");
    if (status != PT_OK) {
        pt_error_context(err, "%d GPUs cannot work together", d->job->world_size);
        return status;
    }
    return d->job->leads ? nccl->new_id(id, err) : PT_OK;
}

static pt_status connect_nccl(pt_devices *d, pt_arena *arena, const pt_config *config,
                              double timeout_s, pt_error *err)
{
    pt_nccl_id own = {{0}}, *ids = PT_NEW(arena, pt_nccl_id, d->job->world_size);
    pt_status status = config ? pt_determinism_hold_nccl(config, err) : PT_OK;
    if (status == PT_OK)
        status = load_nccl(d, &own, err);
    PT_TRY(pt_job_gather(d->job, status, &own, sizeof own, ids, err));
    d->transport = "nccl";
    d->over_nccl = true;
    d->nccl = (pt_nccl_setup){.id = ids[0],
                              .timeout_s = timeout_s,
                              .is_aborted = pt_endpoint_is_aborted,
                              .lose_peer = pt_endpoint_lose_peer,
                              .must_report_wait = pt_endpoint_must_report_wait,
                              .report_wait = pt_endpoint_report_wait};
    return PT_OK;
}

/* `config` may be NULL. */
static pt_status connect_ranks(pt_devices *d, pt_arena *arena, const pt_config *config,
                               double timeout_s, pt_error *err)
{
    if (!d->on_gpu)
        return pt_job_connect(d->job, "CPU ranks", &d->transport, err);
    int world_size = d->job->world_size;
    pt_gpu_view own = pt_seats_view(d->job, d->gpus, d->system.n_gpus, d->n_cores);
    pt_gpu_view *views = PT_NEW(arena, pt_gpu_view, world_size);
    PT_TRY(pt_job_gather(d->job, PT_OK, &own, sizeof own, views, err));
    d->seats = pt_seats_assign(arena, views, world_size);
    /* NCCL refuses two ranks on one GPU. */
    for (int rank = 0; rank < world_size; rank++) {
        if (d->seats[rank].n_sharing == 1)
            continue;
        const char *who = pt_arena_printf(arena, "ranks that share a GPU (rank %d and %d more)",
                                          rank, d->seats[rank].n_sharing - 1);
        return pt_job_connect(d->job, who, &d->transport, err);
    }
    if (world_size == 1 && !d->nccl_alone)
        return pt_job_connect(d->job, "", &d->transport, err);
    if (d->job->leads)
        pt_seats_warn(views, d->seats, world_size);
    return connect_nccl(d, arena, config, timeout_s, err);
}

pt_status pt_devices_connect(pt_devices *d, pt_arena *arena, double timeout_s, pt_error *err)
{
    return connect_ranks(d, arena, NULL, timeout_s, err);
}

pt_status pt_devices_connect_for(pt_devices *d, pt_arena *arena, const pt_config *config,
                                 pt_error *err)
{
    PT_TRY(connect_ranks(d, arena, config, 60 * config->dist.distributed_timeout_minutes, err));
    d->cuda_options.without_cudnn = config->model.attention_backend == PT_FLASH;
    d->cuda_options.plain_attention = config->model.attention_backend >= PT_UNFUSED;
    d->cuda_options.may_not_repeat = config->determinism == PT_DETERMINISM_OFF;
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
