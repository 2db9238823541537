/* The learning rate and weight decay over a run, by Megatron's formulas. */
#pragma once

#include "config/config.h"

/* Returns the rates of the next update, after applied updates of `n_samples` samples in all. The
 * caller fills in Adam's bias corrections. */
pt_rates pt_schedule_rates(const pt_config *config, int64_t n_samples);
