/* A job: how its ranks start, agree and end. They are threads of this process, or one a process
 * under a PMIx launcher.
 *
 * Every process calls open, agree, run (if they agreed) and close. When a step fails, it fails with
 * one status in every process, and exactly one of them is left with a message. */
#pragma once

#include "comm/comm.h"

typedef struct {
    int world_size;
    int node_ranks;        /* How many share this node, in any process. */
    bool leads;            /* This process holds rank 0, so it prints. */
    const char *transport; /* "threads" or "mpi". */
} pt_job;

/* Finds the launcher, if any. `ranks` is --ranks, or 0 without it. It sets `*out` even when it
 * fails: print the message, then close the job.
 *
 * Here and in agree, a wait for other processes lasts up to PTRAIN_START_TIMEOUT_S seconds, from
 * the environment, or ten minutes. */
pt_status pt_job_open(pt_job **out, int ranks, pt_error *err);

/* What all processes must share. */
typedef struct {
    uint64_t build, config;
} pt_job_identity;

/* Compares notes before anything is allocated. `status` and `err` come in as the outcome of this
 * process's own preparation; `identity` counts only if that went well everywhere. */
pt_status pt_job_agree(pt_job *job, pt_status status, pt_job_identity identity, pt_error *err);

typedef pt_status pt_rank_main(pt_comm *comm, void *context, pt_error *err);

/* Runs `rank_main` for each rank of this process, once a job. No wait for a peer lasts beyond
 * `timeout_s`. After a failure it gives up on ranks that do not stop within seconds, so `context`
 * must last until the job is closed. */
pt_status pt_job_run(pt_job *job, pt_rank_main *rank_main, void *context, double timeout_s,
                     pt_error *err);

/* Call it after printing: a launcher may end all processes as soon as one exits. If a rank
 * was given up on, it ends the job's processes with the job's status instead of returning. */
void pt_job_close(pt_job *job);
