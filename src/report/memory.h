/* The memory that a run holds. */
#pragma once

#include "plan/plan.h"

typedef struct {
    int64_t device_bytes;    /* The fullest rank's. It is all allocated before the first update. */
    int64_t host_peak_bytes; /* The most that this process has had resident. */
} pt_memory_use;

pt_memory_use pt_memory_use_of(const pt_plan *plan);

/* Whether logger.log_memory_interval asks for a report after this update. */
bool pt_memory_is_due(const pt_config *config, int64_t iteration);
