/* What is known of an update once it has ended. Every report is made from this. */
#pragma once

#include "exec/pace.h"

typedef struct {
    int64_t iteration; /* From 1. */
    int64_t consumed_samples;
    double loss, next_lr;
    bool is_passed_over; /* By train.iterations_to_skip: nothing ran, and its measures are NaN. */
    pt_step_state state;
    double seconds; /* By the device's clock: the host hears of an update's end late. */
    double mfu;     /* NaN if the peak is unknown. */
    pt_pace pace;   /* Only with logger.metrics_path. */
} pt_update_result;
