/* What the processes of a job tell each other after each step of its start, and at its end. */
#pragma once

#include <stdint.h>

#include "comm/launch/verdict.h"

enum { PT_JOB_DATA_BYTES = 512 };

/* One process's outcome of a step, with the data that the step gathers. */
typedef struct {
    pt_verdict verdict;
    pt_host host;
    char data[PT_JOB_DATA_BYTES];
} pt_note;

/* The data of the first step, which must be the same in every process. */
typedef struct {
    uint64_t build, config;
    bool on_gpu; /* Set it whatever the status: only GPU ranks meet through files. */
} pt_job_identity;
