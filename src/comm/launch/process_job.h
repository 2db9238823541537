/* A job of one rank a process, which a launcher started. The steps are those of job.h. */
#pragma once

#include "base/arena.h"
#include "comm/collectives/endpoint.h"
#include "comm/launch/launcher.h"
#include "comm/launch/note.h"

typedef struct pt_process_job pt_process_job;

/* Meets nobody yet, and until it has, needs no closing. Both arguments outlast the job. */
pt_process_job *pt_process_job_open(pt_arena *arena, const pt_launcher *launcher);

/* Takes the time-out for starting from the environment. */
pt_status pt_process_job_read_timeout(pt_process_job *job, pt_error *err);

pt_status pt_process_job_gather(pt_process_job *job, pt_status status, const void *own,
                                size_t bytes, void *all, pt_error *err);

pt_status pt_process_job_agree(pt_process_job *job, pt_status status, pt_job_identity identity,
                               pt_error *err);

pt_status pt_process_job_connect(pt_process_job *job, const char *why, pt_error *err);

void pt_process_job_heed(pt_process_job *job, bool (*got_sigterm)(void));

pt_status pt_process_job_run(pt_process_job *job, pt_rank_main *rank_main, void *context,
                             double timeout_s, pt_error *err);

void pt_process_job_close(pt_process_job *job);
