/* A job whose ranks are threads of this process. */
#pragma once

#include "comm/collectives/endpoint.h"

typedef struct pt_thread_job pt_thread_job;

/* Implements pt_job_run. It sets `*out`, to be closed, whatever the outcome. */
pt_status pt_thread_job_run(pt_thread_job **out, int world_size, pt_rank_main *rank_main,
                            void *context, double timeout_s, pt_error *err);

/* Ends the process if a rank is stuck, since a thread cannot be stopped alone. */
void pt_thread_job_close(pt_thread_job *job);
