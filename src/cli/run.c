/* ptrain run: prepares once in each process, and then trains on each of its ranks. */
#include "base/count.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/host.h"
#include "cli/summary.h"
#include "comm/job.h"
#include "device/cpu/cpu.h"
#include "train/loop.h"

typedef struct {
    pt_job *job;
    pt_findings findings;
    pt_inputs inputs;
    pt_cpu_options cpu;
} session;

static bool is_launched(const pt_job *job)
{
    return strcmp(job->transport, "threads") != 0;
}

static pt_status choose_device(session *s, const pt_args *args, pt_error *err)
{
    if (args->device == PT_CUDA)
        return pt_fail(err, PT_ERR_INPUT, "--device cuda: this build has no CUDA device");
    if (args->device == PT_ANY_DEVICE && pt_host_has_gpu())
        return pt_fail(err, PT_ERR_INPUT,
                       "this machine has a GPU, but this build has no CUDA device. Pass "
                       "--device cpu to train on the processor.");
    pt_cores cores = pt_host_cores(is_launched(s->job));
    int share = (int)pt_max(pt_min(cores.own, cores.node / s->job->node_ranks), 1);
    s->cpu.threads = args->threads ? args->threads : share;
    s->cpu.spin = s->cpu.threads <= share && s->job->node_ranks <= cores.node;
    return PT_OK;
}

/* The kernel would grant the memory, and kill the run once it was used. */
static pt_status check_memory(const pt_plan *plan, int node_ranks, pt_error *err)
{
    double rank_bytes = (double)pt_plan_bytes(plan), available = (double)pt_host_available_bytes();
    if (rank_bytes * node_ranks <= available)
        return PT_OK;
    bool mostly_activations = 2 * plan->pool_bytes[PT_ACTIVATIONS] > pt_plan_bytes(plan);
    return pt_fail(
        err, PT_ERR_INPUT,
        "not enough memory: the run needs %s on this node (%d x %s a rank), and %s is available. "
        "%s `ptrain plan` shows where it goes.",
        pt_text_bytes(rank_bytes * node_ranks).text, node_ranks, pt_text_bytes(rank_bytes).text,
        pt_text_bytes(available).text,
        mostly_activations
            ? "Most is activations: lower train.micro_batch_size or the sequence length."
            : "Most is the model's state: shard it with FSDP over more nodes, or shrink the "
              "model.");
}

static pt_status prepare(session *s, pt_arena *arena, const pt_args *args, pt_error *err)
{
    pt_config_request request = args->request;
    request.world_size = s->job->world_size;
    request.will_run = true;
    const pt_config *config = pt_config_load(arena, &request, &s->findings);
    if (!config)
        return pt_fail(err, PT_ERR_INPUT, "the configuration was refused");
    PT_TRY(choose_device(s, args, err));
    const pt_plan *plan = pt_plan_build(arena, config);
    PT_TRY(check_memory(plan, s->job->node_ranks, err));
    return pt_inputs_open(&s->inputs, plan, err);
}

/* The sizes of the splits are in it, since one path can name other data on another node. */
static pt_job_identity identify(const session *s)
{
    pt_job_identity identity = {is_launched(s->job) ? pt_host_build_hash() : 0,
                                pt_config_fingerprint(s->inputs.plan->config)};
    for (pt_split split = 0; split < PT_SPLIT_COUNT; split++)
        identity.config =
            pt_random_at(identity.config, (uint64_t)pt_dataset_samples(s->inputs.dataset, split));
    return identity;
}

static void print_summary(const session *s, const pt_device *device)
{
    const pt_config *config = s->inputs.plan->config;
    pt_summary_line("device", "%s; a world of %d over %s", device->description, config->world_size,
                    s->job->transport);
    pt_summary_print(s->inputs.plan);
    if (s->inputs.imported)
        pt_summary_line("weights", "from %s", config->checkpoint.pretrained_checkpoint);
    pt_summary_line("data", "%s", pt_dataset_description(s->inputs.dataset));
    fflush(stdout);
}

static pt_status run_rank(pt_comm *comm, void *context, pt_error *err)
{
    const session *s = context;
    pt_device *device = NULL;
    PT_TRY(pt_cpu_open(&device, s->cpu, err));
    if (comm->rank == 0)
        print_summary(s, device);

    pt_arena arena = {0};
    pt_trainer trainer;
    pt_status status = pt_trainer_open(&trainer, &arena, &s->inputs, device, comm, err);
    if (status == PT_OK)
        status = pt_loop_run(&trainer, err);
    if (status != PT_OK)
        comm->api->abort(comm);
    device->api->close(device);
    pt_arena_free(&arena);
    return status;
}

static pt_status run_job(session *s, pt_arena *arena, const pt_args *args, pt_error *err)
{
    pt_status status = prepare(s, arena, args, err);
    status =
        pt_job_agree(s->job, status, status == PT_OK ? identify(s) : (pt_job_identity){0}, err);
    if (status == PT_OK ? s->job->leads : err->message[0] != '\0')
        pt_findings_print(&s->findings, stderr);
    PT_TRY(status);
    double timeout_s = 60 * s->inputs.plan->config->dist.distributed_timeout_minutes;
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
