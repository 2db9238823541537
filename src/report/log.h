/* Megatron's log lines, on standard output. */
#pragma once

#include "report/auxiliary_losses.h"
#include "report/outlook.h"

/* Sums over the updates since the last log line. It starts as {0}. */
typedef struct {
    int64_t n_updates, n_skipped, n_nan;
    double loss, seconds, flops, n_tokens;
    double peak_seconds; /* The time that the FLOPs would take at the peak rate, or NaN. */
    pt_pair_sums pairs;
    double auxiliary[PT_MOST_AUXILIARY_LOSSES];
} pt_log_interval;

/* Prints every logger.log_interval updates, and for this process's `last`. `end` is the whole run's
 * final update, which a change of batch size moves away from train.train_iters. */
void pt_log_update(pt_log_interval *interval, const pt_plan *plan, const pt_update_result *result,
                   const pt_outlook *outlook, int64_t end, bool last);

void pt_log_evaluation(int64_t iteration, pt_split split, const pt_evaluation *result);
