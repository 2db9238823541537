/* A job of one rank a process, which a PMIx launcher started. The steps are those of job.h. */
#pragma once

#include "comm/job.h"
#include "comm/launcher.h"

typedef struct pt_mpi_job pt_mpi_job;

/* Sets `*out`, to be closed, whatever the outcome. */
pt_status pt_mpi_job_open(pt_mpi_job **out, const pt_launcher *launcher, int ranks, pt_error *err);

pt_status pt_mpi_job_agree(pt_mpi_job *job, pt_status status, pt_job_identity identity,
                           pt_error *err);

pt_status pt_mpi_job_run(pt_mpi_job *job, pt_rank_main *rank_main, void *context, double timeout_s,
                         pt_error *err);

void pt_mpi_job_close(pt_mpi_job *job);
