/* ptrain doctor: says what a job would run on, and checks that it computes and communicates. */
#include "base/text.h"
#include "check/checks.h"
#include "cli/commands.h"
#include "cli/devices.h"
#include "cli/host.h"
#include "cli/summary.h"

/* A rank may wait this long for one that is still comparing ops. */
enum { TIMEOUT_S = 300 };

typedef struct {
    pt_job *job;
    pt_devices devices;
    pt_cpu_options reference;
} visit;

static void report_host(const pt_job *job)
{
    pt_cores cores = pt_host_cores(job->launched);
    pt_summary_line("build", "ptrain " PT_VERSION ", %s PMIx, %s MPI",
                    PT_HAVE_PMIX ? "with" : "without", PT_HAVE_MPI ? "with" : "without");
    pt_summary_line("processor", "%s; %d cores, %s of memory available", pt_host_processor().text,
                    cores.node, pt_text_bytes((double)pt_host_available_bytes()).text);
    pt_summary_line("launcher", "%s; a world of %d, with %d on this node", job->launcher,
                    job->world_size, job->node_ranks);
}

static void report_unused_cuda(const pt_args *args)
{
    const pt_cuda_plugin *cuda = NULL;
    pt_error why;
    if (args->device == PT_CPU)
        pt_error_set(&why, "--device cpu was given");
    else if (pt_cuda_load(&cuda, &why) == PT_OK && cuda->probe(&(pt_cuda_system){0}, &why) == PT_OK)
        pt_error_set(&why,
                     "no /dev/nvidiaN shows a GPU; --device cuda takes the one that CUDA sees");
    pt_summary_line("cuda", "not in use: %s", why.message);
}

static void report_gpus(const pt_devices *d)
{
    pt_summary_line("cuda", "%s", d->system.libraries);
    for (const pt_gpu *gpu = d->gpus; gpu < d->gpus + d->system.n_gpus; gpu++)
        pt_summary_line("gpu", "%d: %s, sm_%d, %s, %s", (int)(gpu - d->gpus), gpu->name, gpu->sm,
                        pt_text_bytes((double)gpu->total_bytes).text, gpu->uuid);
}

/* One GPU can train without NCCL, but is the cheapest place to find that NCCL does not work. */
static void find_nccl(pt_devices *d)
{
    pt_error why = {"this build has none"};
    int version = 0;
    d->nccl_alone = d->cuda->nccl && d->cuda->nccl->load(&version, &why) == PT_OK;
    if (!d->job->leads)
        return;
    if (d->nccl_alone)
        pt_summary_line("nccl", "%d.%d.%d", version / 10000, version / 100 % 100, version % 100);
    else
        pt_summary_line("nccl", "not usable: %s", why.message);
}

/* The CPU is held to its plainest instruction set, where the OpenBLAS that this needs is at hand.
 */
static pt_cpu_options choose_reference(const pt_devices *d)
{
    pt_cpu_options baseline = {.threads = 1, .isa = PT_ISA_BASELINE};
    pt_device *cpu = NULL;
    if (d->on_gpu || pt_cpu_open(&cpu, baseline, &(pt_error){{0}}) != PT_OK)
        return (pt_cpu_options){.threads = 1};
    cpu->api->close(cpu);
    return baseline;
}

static pt_status check_rank(const visit *v, pt_rank *rank, pt_error *err)
{
    bool reports = rank->comm->rank == 0;
    if (reports)
        pt_summary_line("device", "%s", rank->device->description);
    int64_t n_ops = 0;
    PT_TRY(pt_check_ops(rank->device, v->reference, &n_ops, err));
    /* Once the collectives end, every rank's ops have passed. */
    PT_TRY(pt_check_collectives(rank->device, rank->comm, err));
    if (reports) {
        pt_summary_line(
            "ops", "ok: %s ops, of every kind, agree with the CPU's %s", pt_text_count(n_ops).text,
            v->reference.isa == PT_ISA_BASELINE ? "baseline instruction set" : "on one thread");
        pt_summary_line("comm", "ok: every collective gives the known result over %s",
                        v->devices.transport);
    }
    PT_TRY(pt_check_graphs(rank->device, rank->comm, &rank->arena, err));
    if (reports)
        pt_summary_line("graphs", "ok: replayed updates equal eager ones, bit for bit");
    return PT_OK;
}

static pt_status run_rank(pt_comm *comm, void *context, pt_error *err)
{
    const visit *v = context;
    pt_rank rank;
    pt_status status = pt_devices_open(&v->devices, comm, &rank, err);
    return pt_devices_close(&rank, status == PT_OK ? check_rank(v, &rank, err) : status);
}

static pt_status check_job(visit *v, pt_arena *arena, const pt_args *args, pt_error *err)
{
    pt_devices *devices = &v->devices;
    if (v->job->leads)
        report_host(v->job);
    pt_status chosen = pt_devices_choose(devices, arena, v->job, args, err);
    pt_job_identity identity = {.build = pt_host_build_hash(), .on_gpu = devices->on_gpu};
    PT_TRY(pt_job_agree(v->job, chosen, identity, err));
    if (v->job->leads && devices->on_gpu)
        report_gpus(devices);
    else if (v->job->leads)
        report_unused_cuda(args);
    if (devices->on_gpu)
        find_nccl(devices);
    v->reference = choose_reference(devices);
    PT_TRY(pt_devices_connect(devices, arena, TIMEOUT_S, err));
    return pt_job_run(v->job, run_rank, v, TIMEOUT_S, err);
}

pt_status pt_command_doctor(pt_arena *arena, const pt_args *args)
{
    setvbuf(stdout, NULL, _IOLBF,
            0); /* Output is line-buffered, so that the last line shows which check hangs. */
    visit v = {0};
    pt_error err = {{0}};
    pt_status status = pt_job_open(&v.job, args->ranks, &err);
    if (status == PT_OK)
        status = check_job(&v, arena, args, &err);
    if (status != PT_OK && err.message[0])
        fprintf(stderr, "ptrain: %s\n", err.message);
    pt_job_close(v.job);
    return status == PT_ERR_RUN ? PT_ERR_INPUT : status;
}
