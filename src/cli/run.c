/* ptrain run: prepares once in each process, and then trains on each of its ranks. */
#include "base/text.h"
#include "cli/commands.h"
#include "cli/devices.h"
#include "cli/host.h"
#include "cli/summary.h"
#include "train/loop.h"

typedef struct {
    pt_job *job;
    pt_findings findings;
    pt_inputs inputs;
    pt_devices devices;
} session;

static pt_status check_memory(const pt_plan *plan, int n_ranks, int64_t available_bytes,
                              const char *where, pt_error *err)
{
    double rank_bytes = (double)pt_plan_bytes(plan), available = (double)available_bytes;
    if (rank_bytes * n_ranks <= available)
        return PT_OK;
    bool mostly_activations = 2 * plan->pool_bytes[PT_ACTIVATIONS] > pt_plan_bytes(plan);
    return pt_fail(
        err, PT_ERR_INPUT,
        "not enough memory: the run needs %s on %s (%d x %s a rank), and %s is available. "
        "%s `ptrain plan` shows where it goes.",
        pt_text_bytes(rank_bytes * n_ranks).text, where, n_ranks, pt_text_bytes(rank_bytes).text,
        pt_text_bytes(available).text,
        mostly_activations
            ? "Most is activations: lower train.micro_batch_size or the sequence length."
            : "Most is the model's state: shard it with FSDP over more nodes or GPUs, or shrink "
              "the model.");
}

/* By the cards' sizes. Allocating finds what other programs have taken. */
static pt_status check_gpu_memory(const session *s, pt_arena *arena, pt_error *err)
{
    int n_ranks = s->job->launched ? 1 : s->job->world_size;
    for (int i = 0; i < n_ranks; i++) {
        pt_seat seat = s->devices.seats[s->job->first_rank + i];
        const pt_gpu *gpu = &s->devices.gpus[seat.gpu];
        PT_TRY(check_memory(s->inputs.plan, seat.n_sharing, gpu->total_bytes,
                            pt_arena_printf(arena, "GPU %d (%s)", seat.gpu, gpu->name), err));
    }
    return PT_OK;
}

static pt_status prepare(session *s, pt_arena *arena, const pt_args *args, pt_error *err)
{
    pt_config_request request = args->request;
    request.world_size = s->job->world_size;
    request.will_run = true;
    const pt_config *config = pt_config_load(arena, &request, &s->findings);
    pt_status chosen = pt_devices_choose(&s->devices, arena, s->job, args, err);
    if (!config)
        return pt_fail(err, PT_ERR_INPUT, "the configuration was refused");
    PT_TRY(chosen);
    const pt_plan *plan = pt_plan_build(arena, config);
    /* The kernel would grant the memory, and kill the run once it was used. */
    if (!s->devices.on_gpu)
        PT_TRY(check_memory(plan, s->job->node_ranks, pt_host_available_bytes(), "this node", err));
    return pt_inputs_open(&s->inputs, plan, err);
}

/* The sizes of the splits are in it, since one path can name other data on another node. */
static pt_job_identity identify(const session *s, pt_status prepared)
{
    pt_job_identity identity = {.on_gpu = s->devices.on_gpu};
    if (prepared != PT_OK || !s->job->launched)
        return identity;
    identity.build = pt_host_build_hash();
    identity.config = pt_config_fingerprint(s->inputs.plan->config);
    for (pt_split split = 0; split < PT_SPLIT_COUNT; split++)
        identity.config =
            pt_random_at(identity.config, (uint64_t)pt_dataset_samples(s->inputs.dataset, split));
    return identity;
}

static void print_summary(const session *s, const pt_device *device)
{
    const pt_config *config = s->inputs.plan->config;
    pt_summary_line("device", "%s; a world of %d over %s", device->description, config->world_size,
                    s->devices.transport);
    pt_summary_print(s->inputs.plan);
    if (s->inputs.imported)
        pt_summary_line("weights", "from %s", config->checkpoint.pretrained_checkpoint);
    pt_summary_line("data", "%s", pt_dataset_description(s->inputs.dataset));
    fflush(stdout);
}

static pt_status train(const session *s, pt_rank *rank, pt_error *err)
{
    if (rank->comm->rank == 0)
        print_summary(s, rank->device);
    pt_trainer *trainer = PT_NEW(&rank->arena, pt_trainer, 1);
    PT_TRY(pt_trainer_open(trainer, &rank->arena, &s->inputs, rank->device, rank->comm, err));
    return pt_loop_run(trainer, err);
}

static pt_status run_rank(pt_comm *comm, void *context, pt_error *err)
{
    const session *s = context;
    pt_rank rank;
    pt_status status = pt_devices_open(&s->devices, comm, &rank, err);
    return pt_devices_close(&rank, status == PT_OK ? train(s, &rank, err) : status);
}

static void warn_of_sharing(const session *s)
{
    const pt_config *config = s->inputs.plan->config;
    const pt_devices *devices = &s->devices;
    bool graphs =
        config->model.cuda_graph_impl != PT_NO_GRAPHS || config->optimizer.optimizer_cuda_graph;
    if (devices->on_gpu && !devices->over_nccl && s->job->world_size > 1)
        fprintf(stderr,
                "ptrain: warning: some of the %d ranks share a GPU, so collectives pass through "
                "host memory instead of NCCL. Give each rank a GPU for speed\n",
                s->job->world_size);
    if (devices->over_nccl && graphs && !s->job->launched)
        fputs("ptrain: warning: under CUDA graphs NCCL advises one process a GPU, since one that "
              "drives several may deadlock. Start the ranks with mpirun or srun\n",
              stderr);
}

static pt_status run_job(session *s, pt_arena *arena, const pt_args *args, pt_error *err)
{
    pt_status status = prepare(s, arena, args, err);
    status = pt_job_agree(s->job, status, identify(s, status), err);
    if (status == PT_OK ? s->job->leads : err->message[0] != '\0')
        pt_findings_print(&s->findings, stderr);
    PT_TRY(status);
    double timeout_s = 60 * s->inputs.plan->config->dist.distributed_timeout_minutes;
    PT_TRY(pt_devices_connect(&s->devices, arena, timeout_s, err));
    if (s->devices.on_gpu)
        PT_TRY(pt_job_gather(s->job, check_gpu_memory(s, arena, err), NULL, 0, NULL, err));
    if (s->job->leads)
        warn_of_sharing(s);
    return pt_job_run(s->job, run_rank, s, timeout_s, err);
}

pt_status pt_command_run(pt_arena *arena, const pt_args *args)
{
    session s = {0};
    pt_error err = {{0}};
    pt_status status = pt_job_open(&s.job, args->ranks, &err);
    if (status == PT_OK)
        status = run_job(&s, arena, args, &err);
    if (status != PT_OK && err.message[0])
        fprintf(stderr, "ptrain: %s\n", err.message);
    pt_job_close(s.job); /* First, since a stuck rank may still be reading the inputs. */
    pt_inputs_close(&s.inputs);
    return status;
}
