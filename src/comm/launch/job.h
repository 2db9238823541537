/* A job: how its ranks start, agree and end. They are threads of this process, or one a process
 * under a launcher.
 *
 * Every process calls open, agree, gather and connect as needed, run, and close; after a failure,
 * only close. When a step fails, it fails with one status in every process, and exactly one of them
 * is left with a message. Until run, a wait for other processes lasts up to PTRAIN_START_TIMEOUT_S
 * seconds, from the environment, or ten minutes. */
#pragma once

#include "comm/collectives/endpoint.h"
#include "comm/launch/note.h"

typedef struct {
    int world_size;
    int node_ranks;       /* The ranks on this node, in any process. */
    int first_rank;       /* The lowest rank of this process. */
    int local_rank;       /* The GPU that the launcher suggests for it, or 0. */
    bool leads;           /* This process holds rank 0, so it prints. */
    bool launched;        /* Every rank is a process. */
    const char *launcher; /* How the processes meet: "PMIx", "files" or "none". */
} pt_job;

/* Finds the launcher, if any. `ranks` is --ranks, or 0 without it. It sets `*out` even when it
 * fails: print the message, then close the job. */
pt_status pt_job_open(pt_job **out, int ranks, pt_error *err);

/* Checks that the processes agree, before anything is allocated. `status` and `err` come in as the
 * outcome of this process's own preparation; `identity` counts only if that went well
 * everywhere. */
pt_status pt_job_agree(pt_job *job, pt_status status, pt_job_identity identity, pt_error *err);

/* Fills `all` with `bytes` for each rank: the `own` of its process. `status` is as in agree. */
pt_status pt_job_gather(pt_job *job, pt_status status, const void *own, size_t bytes, void *all,
                        pt_error *err);

/* Readies collectives on host memory, and names what carries them: "threads" or "mpi". Without
 * it, a rank's pt_comm serves only to abort. `why` says, in a refusal, who needs them. */
pt_status pt_job_connect(pt_job *job, const char *why, const char **transport, pt_error *err);

/* When a rank dies, a launcher may send the others SIGTERM and kill them long before they would
 * time out. Given a way to tell, a rank that is then stuck says what it waits for. */
void pt_job_heed(pt_job *job, bool (*got_sigterm)(void));

/* Runs `rank_main` for each rank of this process, once a job. No wait for a peer lasts beyond
 * `timeout_s`. After a failure it gives up on ranks that do not stop within seconds, so `context`
 * must last until the job is closed. */
pt_status pt_job_run(pt_job *job, pt_rank_main *rank_main, void *context, double timeout_s,
                     pt_error *err);

/* Call it after printing: a launcher may end all processes as soon as one exits. If a rank
 * was given up on, it ends the job's processes with the job's status instead of returning. */
void pt_job_close(pt_job *job);
