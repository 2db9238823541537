#include "comm/launch/process_job.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "comm/launch/channel.h"
#if PT_HAVE_MPI
#include "comm/collectives/mpi_transport.h"
#endif

/* The time-out until the configuration gives one, unless the variable sets another. */
#define START_TIMEOUT_S 600

struct pt_process_job {
    pt_endpoint endpoint; /* Its `shared` is the channel. */
    pt_arena *arena;
    const pt_launcher *launcher;
    pt_host *hosts;
    int n_steps;
    bool running;

    pt_status status; /* The job's status after the latest step. */
    bool speaks;      /* This process is the one that prints the job's message. */
    bool broken;      /* Some rank cannot be reached, so the job cannot end in order. */
};

static void raise_aborted(pt_endpoint *endpoint)
{
    pt_channel *channel = endpoint->shared;
    channel->api->raise(channel, PT_ABORTED);
}

static bool is_aborted(pt_endpoint *endpoint)
{
    pt_channel *channel = endpoint->shared;
    return channel->api->is_raised(channel, PT_ABORTED);
}

pt_process_job *pt_process_job_open(pt_arena *arena, const pt_launcher *launcher)
{
    static const pt_transport abort_only = {.abort = raise_aborted, .is_aborted = is_aborted};
    pt_process_job *job = PT_NEW(arena, pt_process_job, 1);
    job->arena = arena;
    job->launcher = launcher;
    job->hosts = PT_NEW(arena, pt_host, launcher->n_tasks);
    job->endpoint = (pt_endpoint){
        .comm = {.rank = launcher->task, .world_size = launcher->n_tasks},
        .transport = &abort_only,
        .hosts = job->hosts,
        .timeout_s = START_TIMEOUT_S,
    };
#if PT_HAVE_PMIX
    if (launcher->channel == PT_BY_PMIX)
        job->endpoint.shared = pt_pmix_channel_open(arena, launcher);
#endif
    if (launcher->channel == PT_BY_FILES)
        job->endpoint.shared = pt_file_channel_open(arena, launcher);
    return job;
}

pt_status pt_process_job_read_timeout(pt_process_job *job, pt_error *err)
{
    const char *text = getenv(PT_START_TIMEOUT_VARIABLE);
    if (!text)
        return PT_OK;
    char *end;
    double seconds = strtod(text, &end);
    if (*end || !(seconds > 0))
        return pt_fail(err, PT_ERR_INPUT,
                       PT_START_TIMEOUT_VARIABLE "=%s is not a positive number of seconds", text);
    job->endpoint.timeout_s = seconds;
    return PT_OK;
}

/* Processes that cannot reach each other cannot choose which of them prints. They take turns
 * instead, so that the first may end the rest. Pods have a log each, and need no turns. */
static pt_status fail_alone(pt_process_job *job, pt_status status)
{
    if (!job->launcher->is_torchrun)
        pt_clock_sleep(PT_GRACE_S * fmin(job->endpoint.comm.rank, 16));
    job->speaks = job->broken = true;
    job->status = status;
    return status;
}

typedef struct {
    pt_verdict_tally tally;
    char *all;
    size_t bytes;
} gathering;

static void take_note(pt_process_job *job, gathering *g, int rank, const pt_note *note)
{
    job->hosts[rank] = note->host;
    if (g->bytes)
        memcpy(g->all + rank * g->bytes, note->data, g->bytes);
    pt_tally_add(&g->tally, rank, note->verdict);
}

/* Returns false if the others gave up on this process, in which case one of them prints. */
static bool collect_notes(pt_process_job *job, gathering *g)
{
    pt_channel *channel = job->endpoint.shared;
    for (pt_wait wait = {0}; pt_tally_is_open(&g->tally);) {
        pt_note note;
        int rank = channel->api->hear(channel, &note);
        if (rank >= 0)
            take_note(job, g, rank, &note);
        else if (channel->api->is_raised(channel, PT_REPORTED))
            return false;
        else
            pt_wait_pause(&wait, INFINITY);
    }
    return !channel->api->is_raised(channel, PT_REPORTED);
}

static void advise_on_start(const pt_process_job *job, pt_error *err)
{
    pt_error cause = *err;
    pt_error_set(
        err, "%s. Check that all %d tasks run ptrain%s, or raise " PT_START_TIMEOUT_VARIABLE,
        cause.message, job->launcher->n_tasks,
        job->launcher->channel == PT_BY_FILES ? ", have a GPU and share their working directory"
                                              : "");
}

/* Turns this process's outcome of a step into the job's. Every process tells every other, since
 * any one chosen to judge might be the one that is lost. */
pt_status pt_process_job_gather(pt_process_job *job, pt_status status, const void *own,
                                size_t bytes, void *all, pt_error *err)
{
    assert(bytes <= PT_JOB_DATA_BYTES);
    pt_endpoint *endpoint = &job->endpoint;
    pt_channel *channel = endpoint->shared;
    int rank = channel->rank, world_size = channel->world_size;
    pt_note *note = PT_NEW(job->arena, pt_note, 1);
    note->verdict = pt_verdict_of(status, err, endpoint->lost_peer);
    note->host = pt_host_here();
    if (bytes)
        memcpy(note->data, own, bytes);
    bool has_cause = note->verdict.standing == PT_CAUSED;
    double limit_s = has_cause && job->launcher->is_torchrun ? PT_GRACE_S : endpoint->timeout_s;
    pt_error unreached;
    if (channel->api->tell(channel, job->n_steps++, note, limit_s, &unreached) != PT_OK) {
        if (!has_cause)
            *err = unreached;
        return fail_alone(job, has_cause ? status : PT_ERR_RUN);
    }

    gathering g = {
        .tally = {.world_size = world_size,
                  .verdicts = PT_NEW(job->arena, pt_verdict, world_size),
                  .hosts = job->hosts,
                  .timeout_s = endpoint->timeout_s},
        .all = all,
        .bytes = bytes,
    };
    take_note(job, &g, rank, note);
    bool in_time = collect_notes(job, &g);
    job->status = pt_tally_conclude(&g.tally, err);
    job->speaks = in_time && g.tally.speaker == rank;
    job->broken = !in_time || g.tally.n_heard < world_size;
    if (job->broken && job->status == PT_OK)
        job->status = PT_ERR_RUN;
    if (job->broken && job->speaks)
        channel->api->raise(channel, PT_REPORTED);
    if (job->broken && status == PT_OK && !job->running)
        advise_on_start(job, err);
    if (!job->speaks)
        err->message[0] = '\0';
    return job->status;
}

static pt_status compare(const pt_process_job *job, const pt_job_identity *of, pt_error *err)
{
    pt_rank_list builds = {0}, devices = {0}, configs = {0};
    for (int rank = 1; rank < job->endpoint.comm.world_size; rank++) {
        if (of[rank].build != of[0].build)
            pt_rank_list_add(&builds, rank, job->hosts);
        if (of[rank].on_gpu != of[0].on_gpu)
            pt_rank_list_add(&devices, rank, job->hosts);
        if (of[rank].config != of[0].config)
            pt_rank_list_add(&configs, rank, job->hosts);
    }
    if (builds.count > 0)
        return pt_fail(err, PT_ERR_INPUT,
                       "the build of ptrain differs between rank 0 on %s and %s. Run one "
                       "executable on every node",
                       job->hosts[0].name, builds.text);
    if (devices.count > 0)
        return pt_fail(err, PT_ERR_INPUT,
                       "the device is %s for rank 0 on %s, but %s for %s. Give every task a GPU, "
                       "or pass --device cpu to all",
                       of[0].on_gpu ? "cuda" : "cpu", job->hosts[0].name,
                       of[0].on_gpu ? "cpu" : "cuda", devices.text);
    if (configs.count > 0)
        return pt_fail(err, PT_ERR_INPUT,
                       "the configuration differs between rank 0 on %s and %s. Give every task the "
                       "same files, overrides and environment",
                       job->hosts[0].name, configs.text);
    return PT_OK;
}

/* Records an outcome that every process works out alike, after a step that went well. */
static pt_status conclude_alike(pt_process_job *job, pt_status status, pt_error *err)
{
    if (!job->speaks)
        err->message[0] = '\0';
    job->status = status;
    return status;
}

pt_status pt_process_job_agree(pt_process_job *job, pt_status status, pt_job_identity identity,
                               pt_error *err)
{
    pt_job_identity *all = PT_NEW(job->arena, pt_job_identity, job->launcher->n_tasks);
    PT_TRY(pt_process_job_gather(job, status, &identity, sizeof identity, all, err));
    return conclude_alike(job, compare(job, all, err), err);
}

#if PT_HAVE_MPI
/* MPI's start cannot say who is missing, and may be stuck in a fence of PMIx. Files can say. */
static pt_status fail_to_start_mpi(pt_process_job *job, pt_error *err)
{
    pt_error cause = *err;
    job->endpoint.shared = pt_file_channel_open(job->arena, job->launcher);
    job->endpoint.lost_peer = true;
    pt_process_job_gather(job, PT_ERR_RUN, NULL, 0, NULL, err);
    if (job->speaks && !strstr(err->message, cause.message))
        *err = cause; /* The folder could not be written. */
    job->broken = true;
    return PT_ERR_RUN;
}
#endif

pt_status pt_process_job_connect(pt_process_job *job, const char *why, pt_error *err)
{
    PT_TRY(conclude_alike(job, pt_launcher_check_mpi(job->launcher, why, err), err));
#if PT_HAVE_MPI
    /* From here on MPI carries the notes and flags too, so a failure needs no shared folder. */
    static const pt_transport by_mpi = {.link = pt_mpi_link,
                                        .run = pt_mpi_run,
                                        .exchange = pt_mpi_exchange,
                                        .abort = raise_aborted,
                                        .is_aborted = is_aborted};
    pt_channel *channel = NULL;
    if (pt_mpi_channel_open(&channel, job->arena, job->launcher, job->endpoint.timeout_s, err) !=
        PT_OK)
        return fail_to_start_mpi(job, err);
    job->endpoint.shared = channel;
    job->endpoint.transport = &by_mpi;
#endif
    return PT_OK;
}

void pt_process_job_heed(pt_process_job *job, bool (*got_sigterm)(void))
{
    job->endpoint.got_sigterm = got_sigterm;
    /* By default SIGKILL follows after 0.25 s under PRRTE, 1 s under an older mpirun, and 30 s
     * under Slurm. */
    job->endpoint.stuck_s = job->launcher->is_prrte ? 0.15 : job->launcher->is_mpirun ? 0.5 : 20;
}

pt_status pt_process_job_run(pt_process_job *job, pt_rank_main *rank_main, void *context,
                             double timeout_s, pt_error *err)
{
    job->endpoint.timeout_s = timeout_s;
    job->running = true;
    pt_status status = pt_endpoint_run(&job->endpoint, rank_main, context, err);
    return pt_process_job_gather(job, status, NULL, 0, NULL, err);
}

void pt_process_job_close(pt_process_job *job)
{
    pt_channel *channel = job->endpoint.shared;
    double limit_s = job->endpoint.timeout_s + PT_GRACE_S;
    /* Nobody gets through, and so nobody exits, before the speaker has printed. */
    if (!job->broken && channel->api->leave(channel, limit_s)) {
        pt_arena_free(&job->endpoint.arena);
        return;
    }
    if (!job->broken) {
        fail_alone(job, job->status);
        fprintf(stderr,
                "ptrain: rank %d on %s: the job's work is over, but not all of its %d tasks "
                "ended within %g s\n",
                channel->rank, job->hosts[channel->rank].name, channel->world_size, limit_s);
    }
    /* The speaker ends a broken job once it has printed. Its own wait may have begun later. */
    for (pt_wait wait = {0}; job->broken && !job->speaks && pt_wait_pause(&wait, limit_s);)
        if (channel->api->is_raised(channel, PT_OVER))
            _exit((int)job->status);
    channel->api->raise(channel, PT_OVER);
    pt_launcher_end_job(job->launcher, job->status == PT_OK ? PT_ERR_RUN : job->status);
}
