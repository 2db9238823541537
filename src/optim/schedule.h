/* The learning rate and weight decay over a run, by Megatron's formulas. */
#pragma once

#include "config/config.h"

/* For the update that follows `updates_done` successful ones. */
pt_rates pt_schedule_rates(const pt_config *config, int64_t updates_done);
