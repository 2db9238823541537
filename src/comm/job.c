#include "comm/job.h"

#include <stdio.h>
#include <unistd.h>

#include "base/arena.h"
#include "comm/launcher.h"
#include "comm/mpi_job.h"
#include "comm/thread_job.h"

typedef struct {
    pt_job job;
    pt_arena arena;
    pt_launcher launcher;
    pt_status opened;
    pt_mpi_job *mpi;
    pt_thread_job *threads;
} job_state;

pt_status pt_job_open(pt_job **out, int ranks, pt_error *err)
{
    pt_arena arena = {0};
    job_state *state = PT_NEW(&arena, job_state, 1);
    state->arena = arena;
    *out = &state->job;

    const pt_launcher *launcher = &state->launcher;
    state->opened = pt_launcher_open(&state->launcher, ranks, err);
    bool leads = launcher->task == 0;
    if (launcher->connected) {
        state->job = (pt_job){launcher->n_tasks, launcher->node_tasks, leads, "mpi"};
        state->opened = pt_mpi_job_open(&state->mpi, launcher, ranks, err);
    } else {
        int world_size = ranks > 0 ? ranks : 1;
        state->job = (pt_job){world_size, world_size, leads, "threads"};
        if (!leads)
            err->message[0] = '\0';
    }
    return state->opened;
}

pt_status pt_job_agree(pt_job *job, pt_status status, pt_job_identity identity, pt_error *err)
{
    job_state *state = (job_state *)job;
    PT_TRY(state->opened);
    return state->mpi ? pt_mpi_job_agree(state->mpi, status, identity, err) : status;
}

pt_status pt_job_run(pt_job *job, pt_rank_main *rank_main, void *context, double timeout_s,
                     pt_error *err)
{
    job_state *state = (job_state *)job;
    if (state->mpi)
        return pt_mpi_job_run(state->mpi, rank_main, context, timeout_s, err);
    return pt_thread_job_run(&state->threads, job->world_size, rank_main, context, timeout_s, err);
}

void pt_job_close(pt_job *job)
{
    job_state *state = (job_state *)job;
    fflush(stdout);
    fflush(stderr);
    if (state->mpi)
        pt_mpi_job_close(state->mpi);
    else if (state->threads)
        pt_thread_job_close(state->threads);
    else if (!job->leads)
        sleep(1); /* Refused tasks cannot tell when task 0 has printed, so they leave it time. */
    pt_launcher_close(&state->launcher);
    pt_arena arena = state->arena;
    pt_arena_free(&arena);
}
