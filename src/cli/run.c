/* ptrain run: prepares once in each process, and then trains on each of its ranks. */
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/count.h"
#include "base/text.h"
#include "check/lockstep.h"
#include "check/trial.h"
#include "checkpoint/format/folder.h"
#include "checkpoint/state/snapshot.h"
#include "cli/commands.h"
#include "cli/devices.h"
#include "cli/host.h"
#include "cli/overheads.h"
#include "cli/peak.h"
#include "cli/rates.h"
#include "cli/summary.h"
#include "train/loop.h"
#include "train/stop.h"

typedef struct {
    pt_job *job;
    pt_profile_request profile;
    pt_findings findings;
    pt_inputs inputs;
    pt_devices devices;
    int lock; /* The descriptor that locks checkpoint.save, or -1. */
    atomic_bool was_stopped;
} session;

static pt_status check_memory(const pt_stage *stage, int n_ranks, int64_t available_bytes,
                              const char *where, pt_error *err)
{
    double rank_bytes = (double)pt_stage_bytes(stage), available = (double)available_bytes;
    if (rank_bytes * n_ranks <= available)
        return PT_OK;
    bool mostly_activations = 2 * stage->pool_bytes[PT_ACTIVATIONS] > pt_stage_bytes(stage);
    return pt_fail(
        err, PT_ERR_INPUT,
        "not enough memory: the run needs %s on %s (%d x %s a rank), and %s is available. "
        "%s `ptrain plan` shows where it goes.",
        pt_text_bytes(rank_bytes * n_ranks).text, where, n_ranks, pt_text_bytes(rank_bytes).text,
        pt_text_bytes(available).text,
        mostly_activations
            ? "Most is activations: lower train.micro_batch_size, recompute, or split the context."
            : "Most is the model's state: shard it with FSDP over more nodes or GPUs, or split "
              "the model.");
}

/* Compares the plan with the cards' total memory. What other programs have taken shows when the run
 * allocates. */
static pt_status check_gpu_memory(const session *s, pt_arena *arena, pt_error *err)
{
    int n_ranks = s->job->launched ? 1 : s->job->world_size;
    for (int i = 0; i < n_ranks; i++) {
        pt_seat seat = s->devices.seats[s->job->first_rank + i];
        const pt_gpu *gpu = &s->devices.gpus[seat.gpu];
        PT_TRY(check_memory(pt_plan_stage_of(s->inputs.plan, s->job->first_rank + i),
                            seat.n_sharing, gpu->total_bytes,
                            pt_arena_printf(arena, "GPU %d (%s)", seat.gpu, gpu->name), err));
    }
    return pt_overheads_check(&s->devices, s->inputs.plan, err);
}

/* A CPU run has nothing to offload, since its memory is the host's already. */
static const pt_config *without_offload(const session *s, pt_arena *arena, const pt_config *config)
{
    if (s->job->leads)
        fputs("ptrain: warning: optimizer.optimizer_cpu_offload has nothing to move: this run is "
              "on the CPU\n",
              stderr);
    pt_config *resident = PT_NEW(arena, pt_config, 1);
    *resident = *config;
    resident->optimizer.offload_fraction = 0;
    return resident;
}

/* The host memory that async_save takes for all of this node's CPU ranks. */
static int64_t snapshot_bytes(const session *s, const pt_plan *plan)
{
    return plan->config->checkpoint.async_save
               ? s->job->node_ranks * pt_snapshot_bytes(pt_plan_fullest(plan))
               : 0;
}

static pt_status prepare(session *s, pt_arena *arena, const pt_args *args, pt_error *err)
{
    pt_config_request request = args->request;
    request.world_size = s->job->world_size;
    request.will_run = true;
    request.count_examples = pt_dataset_count;
    const pt_config *config = pt_config_load(arena, &request, &s->findings);
    if (config) {
        pt_devices_set_variables(&config->cluster);
        pt_stop_configure(config);
    }
    pt_status chosen = pt_devices_choose(&s->devices, arena, s->job, args, err);
    if (!config)
        return pt_fail(err, PT_ERR_INPUT, "the configuration was refused");
    PT_TRY(chosen);
    if (!s->devices.on_gpu && config->optimizer.offload_fraction > 0)
        config = without_offload(s, arena, config);
    const pt_plan *plan = pt_plan_build(arena, config);
    /* The kernel would grant the memory, and kill the run once it was used. */
    if (!s->devices.on_gpu)
        PT_TRY(check_memory(pt_plan_fullest(plan), s->job->node_ranks,
                            pt_max(pt_host_available_bytes() - snapshot_bytes(s, plan), 0),
                            "this node", err));
    return pt_inputs_open(&s->inputs, plan, err);
}

/* Locks checkpoint.save. The processes agree first, so that tasks which each take themselves for
 * rank 0 touch nothing. */
static pt_status claim_folder(session *s, pt_error *err)
{
    const pt_config *config = s->inputs.plan->config;
    if (!s->job->leads || !config->checkpoint.save || config->validation.skip_train)
        return PT_OK;
    pt_status status = pt_folder_claim(&s->lock, config->checkpoint.save, err);
    if (status != PT_OK)
        pt_error_context(err, "checkpoint.save");
    return status;
}

/* What all processes must share. It includes the data's fingerprint, since one path can name other
 * data on another node. */
static pt_job_identity identify(const session *s, pt_status prepared)
{
    pt_job_identity identity = {.on_gpu = s->devices.on_gpu};
    if (prepared != PT_OK || !s->job->launched)
        return identity;
    identity.build = pt_host_build_hash();
    identity.config = pt_random_at(pt_config_fingerprint(s->inputs.plan->config),
                                   pt_dataset_fingerprint(s->inputs.dataset));
    return identity;
}

static void print_summary(const session *s, const pt_device *device)
{
    const pt_config *config = s->inputs.plan->config;
    pt_summary_line("device", "%s; a world of %d over %s", device->description, config->world_size,
                    s->devices.transport);
    if (s->devices.on_gpu)
        pt_summary_line("check", "its ops agree with the CPU's on a small copy of this model");
    pt_summary_print(s->inputs.plan);
    fflush(stdout);
}

static void print_data(const pt_trainer *trainer, pt_arena *arena)
{
    const pt_config *config = trainer->inputs->plan->config;
    double n_samples =
        (double)trainer->origin.progress.consumed_samples + pt_loop_samples_left(trainer);
    int64_t n_trained = config->validation.skip_train ? 0 : (int64_t)fmin(n_samples, 0x1p62);
    const char *line;
    for (int i = 0; (line = pt_dataset_describe(trainer->inputs->dataset, arena, i, n_trained));
         i++)
        pt_summary_line("data", "%s", line);
}

static void print_origin(const pt_origin *origin, pt_arena *arena)
{
    if (origin->continues)
        pt_summary_line("resumed", "after update %" PRId64 ", from %s", origin->progress.iteration,
                        origin->folder);
    else if (origin->folder)
        pt_summary_line("weights", "from %s", origin->folder);
    for (const pt_change *c = origin->changes; c != origin->changes + origin->n_changes; c++)
        pt_summary_line("changed", "%s: %s -> %s", c->key, c->before, c->now);
    if (origin->schedule_record)
        pt_summary_line("schedule", "the checkpoint's");
    pt_rate_forecast rates = pt_rates_forecast(arena, origin);
    if (rates.course)
        pt_summary_line("rate", "%s", rates.course);
    if (rates.jump)
        pt_summary_line("", "%s", rates.jump);
}

static pt_status train(session *s, pt_rank *rank, pt_error *err)
{
    if (rank->comm->rank == 0)
        print_summary(s, rank->device);
    pt_trainer *trainer = PT_NEW(&rank->arena, pt_trainer, 1);
    PT_TRY(pt_trainer_open(trainer, &rank->arena, &s->inputs, rank->device, rank->comm, err));
    trainer->profile = s->profile;
    if (rank->comm->rank == 0) {
        print_data(trainer, &rank->arena);
        print_origin(&trainer->origin, &rank->arena);
        fflush(stdout);
        pt_inputs_warn(&rank->arena, trainer->inputs);
        trainer->peak_flops = pt_peak_flops(&s->devices, s->inputs.plan->config, 0);
    }
    bool was_stopped = false;
    PT_TRY(pt_loop_run(trainer, &rank->arena, &was_stopped, err));
    s->was_stopped = was_stopped;
    return PT_OK;
}

/* Threads that share a GPU leave its check to the first of them. */
static bool checks_gpu(const session *s, int rank)
{
    for (int other = 0; s->devices.on_gpu && !s->job->launched && other < rank; other++)
        if (s->devices.seats[other].gpu == s->devices.seats[rank].gpu)
            return false;
    return s->devices.on_gpu;
}

/* Compares the GPU's ops with the CPU's, on a separate device object that leaves nothing behind.
 * cuDNN is left out: the run's device checks it against our attention on the run's own shapes. */
static pt_status check_gpu(const session *s, int rank, pt_error *err)
{
    pt_cuda_options options = {.gpu = s->devices.seats[rank].gpu,
                               .without_cudnn = true,
                               .plain_attention = s->devices.cuda_options.plain_attention,
                               .quiet = true};
    pt_device *device = NULL;
    PT_TRY(s->devices.cuda->open(&device, options, err));
    pt_arena arena = {0};
    pt_config small = pt_trial_shrink(&arena, s->inputs.plan->config);
    pt_status status = pt_executor_check_recipe(device, &small, err);
    if (status == PT_OK) {
        status = pt_lockstep_compare(device, (pt_cpu_options){.threads = 1}, &small,
                                     &(pt_op_counts){0}, err);
        if (status != PT_OK)
            pt_error_context(err, "comparing %s with the CPU before training", device->description);
    }
    device->api->close(device);
    pt_arena_free(&arena);
    return status;
}

static pt_status run_rank(pt_comm *comm, void *context, pt_error *err)
{
    session *s = context;
    pt_rank rank = {.comm = comm};
    pt_status status = checks_gpu(s, comm->rank) ? check_gpu(s, comm->rank, err) : PT_OK;
    if (status == PT_OK)
        status = pt_devices_open(&s->devices, comm, &rank, err);
    return pt_devices_close(&rank, status == PT_OK ? train(s, &rank, err) : status);
}

static void warn_of_idle_keys(const pt_config *config, const pt_devices *devices)
{
    const pt_cluster_config *cluster = &config->cluster;
    for (int i = 0; i < cluster->n_env_vars; i++) {
        const pt_variable *v = &cluster->env_vars[i];
        const char *value = getenv(v->name);
        if (value && strcmp(value, v->value) != 0)
            fprintf(stderr, "ptrain: warning: env_vars.%s yields to the environment's %s\n",
                    v->name, v->name);
    }
    const struct {
        const char *key;
        bool is_idle;
    } keys[] = {
        {"env_vars", cluster->n_env_vars > 0 && !devices->on_gpu},
        {"dist.nccl_communicator_config_path", config->dist.nccl_communicator_config_path},
        {"dist.high_priority_stream_groups", config->dist.high_priority_stream_groups},
        {"dist.use_sharp", config->dist.use_sharp},
    };
    for (int i = 0; i < PT_LENGTH(keys) && !devices->over_nccl; i++)
        if (keys[i].is_idle)
            fprintf(stderr, "ptrain: warning: %s has nothing to act on: this run uses no %s\n",
                    keys[i].key, devices->on_gpu ? "NCCL" : "CUDA or NCCL");
}

static void warn_of_transport(const pt_config *config, const pt_devices *devices)
{
    bool graphs =
        config->model.cuda_graph_impl != PT_NO_GRAPHS || config->optimizer.optimizer_cuda_graph;
    if (devices->on_gpu && !devices->over_nccl && config->world_size > 1)
        fprintf(stderr,
                "ptrain: warning: some of the %d ranks share a GPU, so collectives pass through "
                "host memory instead of NCCL. Give each rank a GPU for speed\n",
                config->world_size);
    if (devices->over_nccl && graphs && !devices->job->launched)
        fputs("ptrain: warning: under CUDA graphs NCCL advises one process a GPU, since one that "
              "drives several may deadlock. Start the ranks with mpirun, srun or torchrun\n",
              stderr);
}

/* Launchers requeue a job that ends with PT_STOPPED, so only a run that can continue returns it. */
static pt_status status_of_stop(const session *s, pt_error *err)
{
    const pt_config *config = s->inputs.plan->config;
    const pt_checkpoint_config *c = &config->checkpoint;
    const char *loss = NULL;
    if (config->validation.skip_train)
        loss = "an evaluation saves nothing";
    else if (!c->save)
        loss = "nothing was saved, since checkpoint.save is not set";
    else if (!c->save_optim && c->load_optim)
        loss =
            "checkpoint.save_optim is false, so it can go on only with checkpoint.load_optim=false";
    if (loss && s->job->leads)
        pt_error_set(err, "the run was stopped before its end, and %s", loss);
    return loss ? PT_ERR_RUN : PT_STOPPED;
}

static pt_status run_job(session *s, pt_arena *arena, const pt_args *args, pt_error *err)
{
    pt_status status = prepare(s, arena, args, err);
    status = pt_job_agree(s->job, status, identify(s, status), err);
    if (status == PT_OK ? s->job->leads : err->message[0] != '\0')
        pt_findings_print(&s->findings, stderr);
    PT_TRY(status);
    const pt_config *config = s->inputs.plan->config;
    if (config->checkpoint.save)
        PT_TRY(pt_job_gather(s->job, claim_folder(s, err), NULL, 0, NULL, err));
    PT_TRY(pt_devices_connect_for(&s->devices, arena, config, err));
    if (s->devices.on_gpu)
        PT_TRY(pt_job_gather(s->job, check_gpu_memory(s, arena, err), NULL, 0, NULL, err));
    if (s->job->leads) {
        warn_of_idle_keys(config, &s->devices);
        warn_of_transport(config, &s->devices);
    }
    pt_job_heed(s->job, pt_stop_got_sigterm);
    return pt_job_run(s->job, run_rank, s, 60 * config->dist.distributed_timeout_minutes, err);
}

pt_status pt_command_run(pt_arena *arena, const pt_args *args)
{
    pt_stop_listen();
    session s = {.profile = {.table = args->profile, .trace_path = args->trace_path}, .lock = -1};
    pt_error err = {{0}};
    pt_status status = pt_job_open(&s.job, args->ranks, &err);
    if (status == PT_OK)
        status = run_job(&s, arena, args, &err);
    if (status == PT_OK && s.was_stopped)
        status = status_of_stop(&s, &err);
    if (status != PT_OK && status != PT_STOPPED && err.message[0])
        fprintf(stderr, "ptrain: %s\n", err.message);
    pt_job_close(s.job); /* This comes first, since a stuck rank may still be reading the inputs. */
    pt_inputs_close(&s.inputs);
    if (s.lock >= 0)
        close(s.lock);
    return status;
}
