#include "comm/launch/thread_job.h"

#include <unistd.h>

#include "comm/collectives/thread_transport.h"
#include "comm/launch/verdict.h"

typedef struct {
    pt_thread_job *job;
    pthread_t thread;
    pt_endpoint endpoint;
    pt_error err;
} rank_thread;

struct pt_thread_job {
    pt_arena arena;
    pt_rank_main *rank_main;
    void *context;
    rank_thread *ranks;
    pt_status status;

    pt_thread_hub hub; /* Its lock also guards what follows. */
    int n_started;
    pt_verdict_tally tally;
    pthread_cond_t rank_ended;
};

static void *run_rank(void *argument)
{
    rank_thread *self = argument;
    pt_thread_job *job = self->job;
    pthread_mutex_lock(&job->hub.lock);
    bool all_started = job->n_started == job->tally.world_size;
    pthread_mutex_unlock(&job->hub.lock);
    if (!all_started)
        return NULL;

    pt_status status = pt_endpoint_run(&self->endpoint, job->rank_main, job->context, &self->err);

    pthread_mutex_lock(&job->hub.lock);
    pt_tally_add(&job->tally, self->endpoint.comm.rank,
                 pt_verdict_of(status, &self->err, self->endpoint.lost_peer));
    pthread_cond_signal(&job->rank_ended);
    pthread_mutex_unlock(&job->hub.lock);
    return NULL;
}

/* Needs the lock, which keeps every rank back until all have a thread. */
static pt_status start_ranks(pt_thread_job *job, pt_error *err)
{
    int world_size = job->tally.world_size;
    for (int rank = 0; rank < world_size; rank++) {
        rank_thread *self = &job->ranks[rank];
        self->job = job;
        self->endpoint = (pt_endpoint){
            .comm = {.rank = rank, .world_size = world_size},
            .transport = &pt_thread_transport,
            .shared = &job->hub,
            .hosts = job->tally.hosts,
            .timeout_s = job->tally.timeout_s,
        };
        int code = pthread_create(&self->thread, NULL, run_rank, self);
        if (code != 0)
            return pt_fail(err, PT_ERR_RUN,
                           "could not start a thread for rank %d of %d: %s. Use fewer --ranks, or "
                           "raise the limits on processes and memory (ulimit -u, ulimit -v)",
                           rank, world_size, strerror(code));
        job->n_started++;
    }
    return PT_OK;
}

static pt_status supervise(pt_thread_job *job, pt_error *err)
{
    PT_TRY(start_ranks(job, err));
    while (pt_tally_is_open(&job->tally))
        pt_thread_hub_doze(&job->hub, &job->rank_ended);
    *err = job->ranks[job->tally.speaker].err;
    return pt_tally_conclude(&job->tally, err);
}

pt_status pt_thread_job_run(pt_thread_job **out, int world_size, pt_rank_main *rank_main,
                            void *context, double timeout_s, pt_error *err)
{
    pt_arena arena = {0};
    pt_thread_job *job = *out = PT_NEW(&arena, pt_thread_job, 1);
    job->arena = arena;
    job->rank_main = rank_main;
    job->context = context;
    job->ranks = PT_NEW(&job->arena, rank_thread, world_size);
    job->tally = (pt_verdict_tally){
        .world_size = world_size,
        .verdicts = PT_NEW(&job->arena, pt_verdict, world_size),
        .hosts = PT_NEW(&job->arena, pt_host, world_size),
        .timeout_s = timeout_s,
    };
    pt_thread_hub_init(&job->hub, world_size);
    pthread_cond_init(&job->rank_ended, NULL);

    pthread_mutex_lock(&job->hub.lock);
    job->status = supervise(job, err);
    pthread_mutex_unlock(&job->hub.lock);
    return job->status;
}

void pt_thread_job_close(pt_thread_job *job)
{
    pthread_mutex_lock(&job->hub.lock);
    if (job->n_started == job->tally.world_size && job->tally.n_heard < job->n_started)
        _exit((int)job->status);
    pthread_mutex_unlock(&job->hub.lock);

    for (int rank = 0; rank < job->n_started; rank++) {
        pthread_join(job->ranks[rank].thread, NULL);
        pt_arena_free(&job->ranks[rank].endpoint.arena);
    }
    pthread_cond_destroy(&job->rank_ended);
    pt_thread_hub_destroy(&job->hub);
    pt_arena arena = job->arena;
    pt_arena_free(&arena);
}
