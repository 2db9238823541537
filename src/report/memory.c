#include "report/memory.h"

#include <sys/resource.h>

pt_memory_use pt_memory_use_of(const pt_plan *plan)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return (pt_memory_use){.device_bytes = pt_stage_bytes(pt_plan_fullest(plan)),
                           .host_peak_bytes = 1024 * (int64_t)usage.ru_maxrss};
}

bool pt_memory_is_due(const pt_config *config, int64_t iteration)
{
    int64_t every = config->logger.log_memory_interval;
    return every && iteration % every == 0;
}
