#include "comm/mpi_job.h"

#include <math.h>
#include <mpi.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "comm/mpi_transport.h"
#include "comm/verdict.h"

/* The time-out until the configuration gives one, unless the variable sets another. */
#define START_TIMEOUT_S 600
#define START_TIMEOUT_VARIABLE "PTRAIN_START_TIMEOUT_S"

/* What a process tells all others after each step. */
typedef struct {
    pt_verdict verdict;
    pt_job_identity identity;
    pt_host host;
} note;

typedef enum { STARTING, STARTED, FINALIZED } mpi_phase;

struct pt_mpi_job {
    pt_endpoint endpoint; /* Its arena holds everything here. */
    atomic_bool aborted;
    pt_host *hosts;
    pt_job_identity *identities;
    int n_steps;

    pt_status status; /* Of the latest step. */
    bool speaks;      /* This process has its message. */
    bool broken;      /* Some rank cannot be reached, so only the launcher can end the job. */

    /* MPI_Init and MPI_Finalize block until every rank calls them, and belong on one thread. They
     * get their own, so that the caller can keep a deadline. */
    pthread_t keeper;
    _Atomic mpi_phase phase;
    int thread_level;
    sem_t may_finalize;
};

static void *keep_mpi(void *argument)
{
    pt_mpi_job *job = argument;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &job->thread_level);
    job->phase = STARTED;
    while (sem_wait(&job->may_finalize) != 0)
        continue;
    MPI_Finalize();
    job->phase = FINALIZED;
    return NULL;
}

static bool await_phase(const pt_mpi_job *job, mpi_phase phase, double limit_s)
{
    for (pt_wait wait = {0}; job->phase != phase;)
        if (!pt_wait_pause(&wait, limit_s))
            return false;
    return true;
}

/* Processes that cannot talk cannot choose who speaks. They take turns instead, and the first to
 * speak has the launcher end the rest. */
static double turn_s(const pt_mpi_job *job)
{
    return PT_GRACE_S * fmin(job->endpoint.comm.rank, 16);
}

static pt_status start_mpi(pt_mpi_job *job, pt_error *err)
{
    const pt_comm *comm = &job->endpoint.comm;
    int code = pthread_create(&job->keeper, NULL, keep_mpi, job);
    if (code != 0)
        return pt_fail(err, PT_ERR_RUN, "could not start a thread for MPI: %s", strerror(code));
    if (!await_phase(job, STARTED, job->endpoint.timeout_s + turn_s(job)))
        return pt_fail(
            err, PT_ERR_RUN,
            "timed out after %g s waiting for all %d tasks to start MPI. Check that each "
            "runs ptrain, or raise " START_TIMEOUT_VARIABLE,
            job->endpoint.timeout_s, comm->world_size);

    int rank, size;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == comm->rank && size == comm->world_size && job->thread_level == MPI_THREAD_MULTIPLE)
        return PT_OK;
    sleep((unsigned)turn_s(job));
    if (job->thread_level != MPI_THREAD_MULTIPLE)
        return pt_fail(err, PT_ERR_RUN, "this MPI library lacks MPI_THREAD_MULTIPLE");
    return pt_fail(
        err, PT_ERR_RUN,
        "this is rank %d of %d to the launcher, but rank %d of %d to MPI. Use the mpirun "
        "of the MPI that ptrain was built with",
        comm->rank, comm->world_size, rank, size);
}

static void take_note(pt_mpi_job *job, pt_tally *tally, int rank, const note *from)
{
    job->hosts[rank] = from->host;
    job->identities[rank] = from->identity;
    pt_tally_add(tally, rank, from->verdict);
}

/* False if the others gave up on this process, and one of them has already spoken. */
static bool collect_notes(pt_mpi_job *job, pt_tally *tally, int tag)
{
    for (pt_wait wait = {0}; pt_tally_is_open(tally) && pt_mpi_sender_of(PT_TAG_REPORTED) < 0;) {
        note theirs;
        int rank = pt_mpi_sender_of(tag);
        if (rank >= 0 && MPI_Recv(&theirs, sizeof theirs, MPI_BYTE, rank, tag, MPI_COMM_WORLD,
                                  MPI_STATUS_IGNORE) == MPI_SUCCESS)
            take_note(job, tally, rank, &theirs);
        else
            pt_wait_pause(&wait, INFINITY);
    }
    return pt_mpi_sender_of(PT_TAG_REPORTED) < 0;
}

/* Turns this process's outcome of a step into the job's. Every process tells every other, since
 * any one chosen to judge might be the one that is lost. */
static pt_status settle(pt_mpi_job *job, pt_status status, pt_error *err)
{
    pt_endpoint *endpoint = &job->endpoint;
    int rank = endpoint->comm.rank, world_size = endpoint->comm.world_size;
    note *own = PT_NEW(&endpoint->arena, note, 1);
    own->verdict = pt_verdict_of(status, err, endpoint->lost_peer);
    own->identity = job->identities[rank];
    gethostname(own->host.name, sizeof own->host.name - 1);
    /* A peer can be one step ahead. */
    int tag = job->n_steps++ % 2 ? PT_TAG_ODD_VERDICT : PT_TAG_EVEN_VERDICT;
    pt_mpi_tell_peers(&endpoint->comm, tag, own, sizeof *own);

    pt_tally tally = {
        .world_size = world_size,
        .verdicts = PT_NEW(&endpoint->arena, pt_verdict, world_size),
        .hosts = job->hosts,
        .timeout_s = endpoint->timeout_s,
    };
    take_note(job, &tally, rank, own);
    bool in_time = collect_notes(job, &tally, tag);
    job->status = pt_tally_conclude(&tally, err);
    job->speaks = in_time && tally.speaker == rank;
    job->broken = !in_time || tally.n_heard < world_size;
    if (job->broken && job->status == PT_OK)
        job->status = PT_ERR_RUN;
    if (job->broken && job->speaks)
        pt_mpi_tell_peers(&endpoint->comm, PT_TAG_REPORTED, NULL, 0);
    if (!job->speaks)
        err->message[0] = '\0';
    return job->status;
}

static pt_status read_start_timeout(double *timeout_s, pt_error *err)
{
    const char *text = getenv(START_TIMEOUT_VARIABLE);
    if (!text)
        return PT_OK;
    char *end;
    double seconds = strtod(text, &end);
    if (*end || !(seconds > 0))
        return pt_fail(err, PT_ERR_INPUT,
                       START_TIMEOUT_VARIABLE "=%s is not a positive number of seconds", text);
    *timeout_s = seconds;
    return PT_OK;
}

pt_status pt_mpi_job_open(pt_mpi_job **out, const pt_launcher *launcher, int ranks, pt_error *err)
{
    pt_arena arena = {0};
    pt_mpi_job *job = *out = PT_NEW(&arena, pt_mpi_job, 1);
    job->hosts = PT_NEW(&arena, pt_host, launcher->n_tasks);
    job->identities = PT_NEW(&arena, pt_job_identity, launcher->n_tasks);
    job->endpoint = (pt_endpoint){
        .comm = {.rank = launcher->task, .world_size = launcher->n_tasks},
        .transport = &pt_mpi_transport,
        .shared = &job->aborted,
        .hosts = job->hosts,
        .timeout_s = START_TIMEOUT_S,
        .arena = arena,
    };
    sem_init(&job->may_finalize, 0, 0);

    /* A refusal waits for MPI, through which the processes choose who states it. */
    pt_status status = read_start_timeout(&job->endpoint.timeout_s, err);
    if (status == PT_OK)
        status = pt_launcher_check_ranks(launcher, ranks, err);
    job->status = start_mpi(job, err);
    if (job->status == PT_OK)
        return settle(job, status, err);
    job->speaks = job->broken = true;
    return job->status;
}

static pt_status compare_identities(const pt_mpi_job *job, pt_error *err)
{
    pt_rank_list builds = {0}, configs = {0};
    for (int rank = 1; rank < job->endpoint.comm.world_size; rank++) {
        if (job->identities[rank].build != job->identities[0].build)
            pt_rank_list_add(&builds, rank, job->hosts);
        if (job->identities[rank].config != job->identities[0].config)
            pt_rank_list_add(&configs, rank, job->hosts);
    }
    if (builds.count > 0)
        return pt_fail(err, PT_ERR_INPUT,
                       "the build of ptrain differs between rank 0 on %s and %s. Run one "
                       "executable on every node",
                       job->hosts[0].name, builds.text);
    if (configs.count > 0)
        return pt_fail(err, PT_ERR_INPUT,
                       "the configuration differs between rank 0 on %s and %s. Give every task the "
                       "same files, overrides and environment",
                       job->hosts[0].name, configs.text);
    return PT_OK;
}

pt_status pt_mpi_job_agree(pt_mpi_job *job, pt_status status, pt_job_identity identity,
                           pt_error *err)
{
    job->identities[job->endpoint.comm.rank] = identity;
    PT_TRY(settle(job, status, err));
    job->status = compare_identities(job, err);
    if (!job->speaks)
        err->message[0] = '\0';
    return job->status;
}

pt_status pt_mpi_job_run(pt_mpi_job *job, pt_rank_main *rank_main, void *context, double timeout_s,
                         pt_error *err)
{
    job->endpoint.timeout_s = timeout_s;
    return settle(job, pt_endpoint_run(&job->endpoint, rank_main, context, err), err);
}

/* Nobody passes the barrier, and so nobody exits, before the speaker has printed. */
static bool finalize(pt_mpi_job *job)
{
    double limit_s = job->endpoint.timeout_s + PT_GRACE_S;
    MPI_Request barrier;
    if (MPI_Ibarrier(MPI_COMM_WORLD, &barrier) != MPI_SUCCESS)
        return false;
    int passed = 0;
    for (pt_wait wait = {0}; !passed;)
        if (MPI_Test(&barrier, &passed, MPI_STATUS_IGNORE) != MPI_SUCCESS ||
            (!passed && !pt_wait_pause(&wait, limit_s)))
            return false;
    sem_post(&job->may_finalize);
    return await_phase(job, FINALIZED, limit_s);
}

void pt_mpi_job_close(pt_mpi_job *job)
{
    /* The speaker ends a broken job once it has printed. Its own wait may have begun later. */
    if (job->broken && !job->speaks)
        for (pt_wait wait = {0}; pt_wait_pause(&wait, job->endpoint.timeout_s + PT_GRACE_S);)
            continue;
    if (job->broken || !finalize(job))
        pt_launcher_end_job(job->status == PT_OK ? PT_ERR_RUN : job->status);

    pthread_join(job->keeper, NULL);
    sem_destroy(&job->may_finalize);
    pt_arena arena = job->endpoint.arena;
    pt_arena_free(&arena);
}
