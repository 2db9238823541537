/* A plan in a few lines, as `run` and `plan` both print it. */
#pragma once

#include "plan/plan.h"

extern const char *const pt_pool_names[PT_POOL_COUNT];

PT_PRINTF(2) void pt_summary_line(const char *label, const char *format, ...);
void pt_summary_print(const pt_plan *plan);
