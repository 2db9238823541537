/* What this machine, and the limits that the process runs under, can give a job. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int own;  /* The cores that this process may run on. */
    int node; /* The cores that the job may use on this node, whichever process is bound to them. */
} pt_cores;

/* `launched` says that a launcher started this process and its neighbours. */
pt_cores pt_host_cores(bool launched);

typedef struct {
    char text[128];
} pt_processor_name;

pt_processor_name pt_host_processor(void);

int64_t pt_host_available_bytes(void);

/* Whether the job was given a GPU that CUDA_VISIBLE_DEVICES does not hide, usable or not. */
bool pt_host_has_gpu(void);

/* A hash of the running executable. */
uint64_t pt_host_build_hash(void);
