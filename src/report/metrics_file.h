/* Gives a run the file at logger.metrics_path, at no cost to any other run's lines. */
#pragma once

#include <stdio.h>

#include "checkpoint/state/resume.h"

#define PT_METRICS_LINE_START "{\"iteration\": "
#define PT_METRICS_RUN "\"run\": \"" /* In an update's line, before the run's id. */

const char *pt_metrics_loss_name(pt_split split);

/* Opens it to append, and keeps other runs out until it is closed. It then holds the lines that
 * lead to the run's first update. Another run's file has moved to PATH.1, PATH.2 and so on.
 * Raises each of `evaluated_at` to the latest update that has that split's line. */
pt_status pt_metrics_file_open(FILE **out, int64_t *evaluated_at, const pt_config *config,
                               const pt_origin *origin, pt_error *err);

/* With errno's reason. */
pt_status pt_metrics_file_fail(const pt_config *config, pt_error *err);
