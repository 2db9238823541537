#include "comm/launch/job.h"

#include <stdio.h>

#include "base/arena.h"
#include "base/clock.h"
#include "comm/launch/launcher.h"
#include "comm/launch/process_job.h"
#include "comm/launch/thread_job.h"

typedef struct {
    pt_job job;
    pt_arena arena;
    pt_launcher launcher;
    pt_status opened;
    pt_process_job *processes;
    pt_thread_job *threads;
} job_state;

/* Tasks that do not meet all fail alike, and leave the message to task 0. Under torchrun each
 * node has a log of its own, and its first task speaks. */
static pt_status refuse_apart(job_state *state, pt_status status, pt_error *err)
{
    state->processes = NULL;
    if (state->launcher.is_torchrun ? state->job.local_rank > 0 : !state->job.leads)
        err->message[0] = '\0';
    return status;
}

static pt_status open_job(job_state *state, int ranks, pt_error *err)
{
    const pt_launcher *launcher = &state->launcher;
    pt_status status = pt_launcher_open(&state->launcher, ranks, err);
    bool launched = launcher->channel != PT_NO_CHANNEL;
    int own_ranks = ranks > 0 ? ranks : 1;
    state->job = (pt_job){
        .world_size = launched ? launcher->n_tasks : own_ranks,
        .node_ranks = launched ? launcher->node_tasks : own_ranks,
        .first_rank = launcher->task,
        .local_rank = launcher->local_rank,
        .leads = launcher->task == 0,
        .launched = launched,
        .launcher = !launched                         ? "none"
                    : launcher->channel == PT_BY_PMIX ? "PMIx"
                                                      : "files",
    };
    if (!launched)
        return refuse_apart(state, status, err);

    state->processes = pt_process_job_open(&state->arena, launcher);
    status = pt_process_job_read_timeout(state->processes, err);
    if (status == PT_OK)
        status = pt_launcher_check_rivals(launcher, err);
    if (status == PT_OK)
        status = pt_launcher_check_ranks(launcher, ranks, err);
    if (launcher->channel == PT_BY_PMIX)
        return pt_process_job_gather(state->processes, status, NULL, 0, NULL, err);
    return status == PT_OK ? PT_OK : refuse_apart(state, status, err);
}

pt_status pt_job_open(pt_job **out, int ranks, pt_error *err)
{
    pt_arena arena = {0};
    job_state *state = PT_NEW(&arena, job_state, 1);
    state->arena = arena;
    *out = &state->job;
    state->opened = open_job(state, ranks, err);
    return state->opened;
}

pt_status pt_job_agree(pt_job *job, pt_status status, pt_job_identity identity, pt_error *err)
{
    job_state *state = (job_state *)job;
    PT_TRY(state->opened);
    if (state->launcher.channel == PT_BY_FILES && !identity.on_gpu)
        return refuse_apart(state, pt_launcher_check_mpi(&state->launcher, "CPU ranks", err), err);
    return job->launched ? pt_process_job_agree(state->processes, status, identity, err) : status;
}

pt_status pt_job_gather(pt_job *job, pt_status status, const void *own, size_t bytes, void *all,
                        pt_error *err)
{
    if (job->launched)
        return pt_process_job_gather(((job_state *)job)->processes, status, own, bytes, all, err);
    for (int rank = 0; bytes && rank < job->world_size; rank++)
        memcpy((char *)all + rank * bytes, own, bytes);
    return status;
}

pt_status pt_job_connect(pt_job *job, const char *why, const char **transport, pt_error *err)
{
    *transport = job->launched ? "mpi" : "threads";
    return job->launched ? pt_process_job_connect(((job_state *)job)->processes, why, err) : PT_OK;
}

void pt_job_heed(pt_job *job, bool (*got_sigterm)(void))
{
    job_state *state = (job_state *)job;
    if (state->processes)
        pt_process_job_heed(state->processes, got_sigterm);
}

pt_status pt_job_run(pt_job *job, pt_rank_main *rank_main, void *context, double timeout_s,
                     pt_error *err)
{
    job_state *state = (job_state *)job;
    if (job->launched)
        return pt_process_job_run(state->processes, rank_main, context, timeout_s, err);
    return pt_thread_job_run(&state->threads, job->world_size, rank_main, context, timeout_s, err);
}

void pt_job_close(pt_job *job)
{
    job_state *state = (job_state *)job;
    fflush(stdout);
    fflush(stderr);
    if (state->processes)
        pt_process_job_close(state->processes);
    else if (state->threads)
        pt_thread_job_close(state->threads);
    else if (!job->leads) /* Refused tasks cannot tell when task 0 has printed. */
        pt_clock_sleep(1);
    pt_launcher_close(&state->launcher);
    pt_arena arena = state->arena;
    pt_arena_free(&arena);
}
