/* Opens logger.metrics_path for a run without losing any other run's lines. */
#pragma once

#include <stdio.h>

#include "checkpoint/state/resume.h"

#define PT_METRICS_LINE_START "{\"iteration\": "
#define PT_METRICS_RUN "\"run\": \"" /* This precedes the run's id in an update's line. */

const char *pt_metrics_loss_name(pt_split split);

/* Opens the file to append, and locks it until it is closed. It then holds the run's lines up to
 * its checkpoint, and another run's file has moved to PATH.1, PATH.2 and so on. Raises each of
 * `evaluated_at` to the latest update that has that split's line. */
pt_status pt_metrics_file_open(FILE **out, int64_t *evaluated_at, const pt_config *config,
                               const pt_origin *origin, pt_error *err);

/* Reports a failed write, with the reason in errno. */
pt_status pt_metrics_file_fail(const pt_config *config, pt_error *err);
