/* What is known of an update once it has ended. Every report is made from this. */
#pragma once

#include "exec/pace.h"

typedef struct {
    int64_t iteration; /* Updates count from 1. */
    int64_t consumed_samples;
    double loss, next_lr;
    /* train.iterations_to_skip lists it: nothing ran, and its measures are NaN. */
    bool is_passed_over;
    pt_step_state state;
    /* The device's clock times it, since the host learns of an update's end late. */
    double seconds;
    double mfu;   /* NaN if the peak is unknown. */
    pt_pace pace; /* It is measured only with logger.metrics_path. */
} pt_update_result;
