/* The metrics file: a line of JSON for each update and each evaluation. */
#pragma once

#include <stdio.h>

#include "checkpoint/state/resume.h"
#include "report/result.h"

typedef struct {
    const pt_config *config;
    const pt_plan *plan;
    uint64_t run;
    FILE *file; /* NULL without logger.metrics_path, and then nothing is written. */
    /* The last update that was evaluated before resuming, or -1. */
    int64_t evaluated_at[PT_SPLIT_COUNT];
} pt_metrics;

/* Opens the file as report/metrics_file.h describes. Call pt_metrics_close() even after a
 * failure. */
pt_status pt_metrics_open(pt_metrics *metrics, const pt_config *config, const pt_origin *origin,
                          pt_error *err);
void pt_metrics_close(pt_metrics *metrics);

pt_status pt_metrics_update(pt_metrics *metrics, const pt_update_result *result, pt_error *err);
pt_status pt_metrics_evaluation(pt_metrics *metrics, int64_t iteration, pt_split split,
                                const pt_evaluation *result, pt_error *err);
