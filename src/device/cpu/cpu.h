/* The CPU device. Its main stream runs on the calling thread, helped by a pool; every other stream
 * has one thread of its own. */
#pragma once

#include "device/cpu/isa.h"
#include "device/device.h"

typedef struct {
    int threads; /* The caller's included. */
    bool spin;   /* Idle threads may spin briefly: set it only if each has a core. */
    pt_isa isa;
} pt_cpu_options;

/* Ranks that are threads may each open one at the same time. */
pt_status pt_cpu_open(pt_device **out, pt_cpu_options options, pt_error *err);
