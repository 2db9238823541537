/* Collectives between GPUs, as the CUDA plug-in offers them. NCCL sums in an order of its own. */
#pragma once

#include "comm/comm.h"

/* NCCL's unique id. One process makes it and hands it to the others. */
typedef struct {
    char bytes[128];
} pt_nccl_id;

/* NCCL's options for the groups of one name. A number below 0, or a NULL, leaves the choice to
 * NCCL. */
typedef struct {
    const char *group;
    int min_ctas, max_ctas, cga_cluster_size;
    const char *net_name;
    bool sharp;
} pt_nccl_options;

/* What a rank needs to open NCCL. All that it points to outlasts the device. */
typedef struct {
    pt_nccl_id id;
    double timeout_s; /* The limit for any one call or collective. */
    const pt_nccl_options *options;
    int n_options;

    /* `job` carries word of failures between ranks. The functions on it are those of endpoint.h. */
    pt_comm *job;
    bool (*is_aborted)(pt_comm *job);
    void (*lose_peer)(pt_comm *job, pt_error *cause);
    bool (*must_report_wait)(pt_comm *job, double waited_s); /* May be NULL. */
    void (*report_wait)(pt_comm *job, const char *waiting);
} pt_nccl_setup;

typedef struct pt_nccl_api {
    /* Loads the library, so call it first. It fails for one that is missing or too old. `version`
     * gets NCCL's code, such as 22809 for 2.28.9. */
    pt_status (*load)(int *version, pt_error *err);

    /* Makes a unique id. The calling process must live until every rank has opened. */
    pt_status (*new_id)(pt_nccl_id *out, pt_error *err);

    /* Opens the world's communicator. Collective; every rank has a GPU of its own. The device owns
     * the result. */
    pt_status (*open)(pt_comm **out, pt_device *device, const pt_nccl_setup *setup, pt_error *err);
} pt_nccl_api;
