/* Trains a small model on a device and on the CPU, one op at a time, and compares all of their
 * memory after each. */
#pragma once

#include "config/config.h"
#include "device/cpu/cpu.h"

typedef struct {
    int64_t in_all, of_kind[PT_OP_KIND_COUNT];
} pt_op_counts;

/* Takes the model, the sequence length, the types and the optimizer from `config`, and adds to
 * `compared`. Fails with PT_ERR_RUN, naming the first op and element that differ. The memory that
 * it takes stays with `device`, so open one for the purpose. */
pt_status pt_lockstep_compare(pt_device *device, pt_cpu_options reference, const pt_config *config,
                              pt_op_counts *compared, pt_error *err);
