/* Checks that a GPU has room for what the driver and the libraries take beside a rank's plan. */
#pragma once

#include "cli/devices.h"
#include "plan/plan.h"

/* Checks this process's ranks, once the devices are connected. Part of that memory is only
 * estimated, so a small excess gets a warning instead of an error. */
pt_status pt_overheads_check(const pt_devices *devices, const pt_plan *plan, pt_error *err);
