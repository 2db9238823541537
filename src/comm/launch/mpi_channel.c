/* The channel of a job that has started MPI, and MPI's start and end. */
#include <dlfcn.h>
#include <mpi.h>
#include <pmix.h>
#include <pthread.h>
#include <semaphore.h>

#include "comm/collectives/mpi_transport.h"
#include "comm/launch/channel.h"

typedef enum { STARTING, STARTED, FINALIZED } mpi_phase;

typedef struct {
    pt_channel channel;
    int note_tag;
    atomic_bool raised[PT_FLAG_COUNT];

    /* MPI_Init and MPI_Finalize block until every rank calls them, and belong on one thread. They
     * get their own, so that the caller can keep a deadline. */
    pthread_t keeper;
    _Atomic mpi_phase phase;
    int thread_level;
    sem_t may_finalize;
} mpi_channel;

static _Thread_local bool hides_pmix;

/* Open MPI 5 learns its rank from PMIx_Init, but skips that call, and fails, in a process that has
 * made it already. This takes the place of libpmix's function and denies it once. PMIx counts its
 * users, so ptrain's connection stays. A build for Open MPI 4 needs it too, as 5's library has
 * the same name and may be the one that is loaded. */
__attribute__((visibility("default"))) int PMIx_Initialized(void)
{
    int (*original)(void);
    *(void **)&original = dlsym(RTLD_NEXT, "PMIx_Initialized");
    bool denies = hides_pmix;
    hides_pmix = false;
    return !denies && original();
}

static void *keep_mpi(void *argument)
{
    mpi_channel *self = argument;
    hides_pmix = true;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &self->thread_level);
    self->phase = STARTED;
    while (sem_wait(&self->may_finalize) != 0)
        continue;
    MPI_Finalize();
    self->phase = FINALIZED;
    return NULL;
}

static bool await_phase(const mpi_channel *self, mpi_phase phase, double limit_s)
{
    for (pt_wait wait = {0}; self->phase != phase;)
        if (!pt_wait_pause(&wait, limit_s))
            return false;
    return true;
}

/* Does not wait, so `data` must last. A send fails only to a lost peer, whose silence is reported.
 */
static void tell_peers(const pt_channel *channel, int tag, const void *data, size_t bytes)
{
    for (int rank = 0; rank < channel->world_size; rank++) {
        MPI_Request request;
        if (rank != channel->rank && pt_mpi_send(data, bytes, rank, tag, &request) == MPI_SUCCESS)
            MPI_Request_free(&request);
    }
}

/* Returns a rank whose message with this tag is waiting to be received, or -1. */
static int sender_of(int tag)
{
    int found = 0;
    MPI_Status message;
    MPI_Iprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &found, &message);
    return found ? message.MPI_SOURCE : -1;
}

static pt_status tell(pt_channel *channel, int step, const pt_note *note, double limit_s,
                      pt_error *err)
{
    (void)limit_s, (void)err;
    mpi_channel *self = (mpi_channel *)channel;
    self->note_tag = PT_TAG_FIRST_NOTE + step % 2;
    tell_peers(channel, self->note_tag, note, sizeof *note);
    return PT_OK;
}

static int hear(pt_channel *channel, pt_note *out)
{
    int tag = ((mpi_channel *)channel)->note_tag, rank = sender_of(tag);
    if (rank < 0 || MPI_Recv(out, sizeof *out, MPI_BYTE, rank, tag, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE) != MPI_SUCCESS)
        return -1;
    return rank;
}

/* The launcher ends the others, which is all that PT_OVER would ask of them. */
static void raise_flag(pt_channel *channel, pt_flag flag)
{
    mpi_channel *self = (mpi_channel *)channel;
    if (flag != PT_OVER && !atomic_exchange(&self->raised[flag], true))
        tell_peers(channel, (int)flag, NULL, 0);
}

static bool is_raised(pt_channel *channel, pt_flag flag)
{
    mpi_channel *self = (mpi_channel *)channel;
    if (!self->raised[flag] && sender_of((int)flag) >= 0)
        self->raised[flag] = true;
    return self->raised[flag];
}

static bool leave(pt_channel *channel, double limit_s)
{
    mpi_channel *self = (mpi_channel *)channel;
    MPI_Request barrier;
    if (MPI_Ibarrier(MPI_COMM_WORLD, &barrier) != MPI_SUCCESS)
        return false;
    int passed = 0;
    for (pt_wait wait = {0}; !passed;)
        if (MPI_Test(&barrier, &passed, MPI_STATUS_IGNORE) != MPI_SUCCESS ||
            (!passed && !pt_wait_pause(&wait, limit_s)))
            return false;
    sem_post(&self->may_finalize);
    if (!await_phase(self, FINALIZED, limit_s))
        return false;
    pthread_join(self->keeper, NULL);
    sem_destroy(&self->may_finalize);
    return true;
}

pt_status pt_mpi_channel_open(pt_channel **out, pt_arena *arena, const pt_launcher *launcher,
                              double limit_s, pt_error *err)
{
    static const pt_channel_api api = {
        .tell = tell, .hear = hear, .raise = raise_flag, .is_raised = is_raised, .leave = leave};
    mpi_channel *self = PT_NEW(arena, mpi_channel, 1);
    self->channel =
        (pt_channel){.api = &api, .rank = launcher->task, .world_size = launcher->n_tasks};
    sem_init(&self->may_finalize, 0, 0);
    int code = pthread_create(&self->keeper, NULL, keep_mpi, self);
    if (code != 0)
        return pt_fail(err, PT_ERR_RUN, "could not start a thread for MPI: %s", strerror(code));
    if (!await_phase(self, STARTED, limit_s))
        return pt_fail(err, PT_ERR_RUN,
                       "timed out after %g s waiting for all %d tasks to start MPI", limit_s,
                       launcher->n_tasks);

    int rank, size;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (self->thread_level != MPI_THREAD_MULTIPLE)
        return pt_fail(err, PT_ERR_RUN, "this MPI library lacks MPI_THREAD_MULTIPLE");
    if (rank != launcher->task || size != launcher->n_tasks)
        return pt_fail(err, PT_ERR_RUN,
                       "this is rank %d of %d to the launcher, but rank %d of %d to MPI. Use the "
                       "mpirun of the MPI that ptrain was built with",
                       launcher->task, launcher->n_tasks, rank, size);
    *out = &self->channel;
    return PT_OK;
}
