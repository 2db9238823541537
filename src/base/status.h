/* How a function or the process ends. */
#pragma once

/* The values are the process's exit statuses. */
typedef enum {
    PT_OK = 0,
    PT_ERR_INPUT = 1, /* The configuration or an input was refused. */
    PT_ERR_USAGE = 2, /* Wrong command line. */
    PT_ERR_RUN = 3,   /* I/O, a lost peer, a device error, a non-finite loss. */
    PT_STOPPED = 75,  /* No failure: the run was asked to stop, and the same command continues. */
} pt_status;
