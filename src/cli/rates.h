/* Says what the learning rate will do in the updates that a run has left. */
#pragma once

#include "checkpoint/state/resume.h"

typedef struct {
    const char *course; /* NULL if the run only evaluates. */
    const char *jump;   /* NULL unless the first rate departs from the checkpoint's schedule. */
} pt_rate_forecast;

pt_rate_forecast pt_rates_forecast(pt_arena *arena, const pt_origin *origin);
