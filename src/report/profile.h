/* Times each op and collective of a few early updates, by the device's clock, and reports them.
 * Every rank makes the same calls. */
#pragma once

#include "exec/executor.h"
#include "report/timeline.h"

typedef struct {
    bool table;
    const char *trace_path; /* NULL writes no trace. */
} pt_profile_request;

typedef struct pt_profile pt_profile;

/* For a process that runs the updates from `first` to `last`. *out is NULL if there is nothing to
 * time, which the rest accept. It lives in `arena`. */
pt_status pt_profile_open(pt_profile **out, pt_arena *arena, pt_executor *executor,
                          pt_profile_request request, int64_t first, int64_t last, pt_error *err);

/* Whether an update is timed. It is then queued without graphs, and collected before the next is
 * queued. */
bool pt_profile_covers(const pt_profile *p, int64_t iteration);

/* Call these around each update. The second reports after the last one that it covers. A trace
 * that cannot be written is noted in `fault`, and keeps no rank waiting. */
pt_status pt_profile_begin(pt_profile *p, int64_t iteration, pt_error *err);
pt_status pt_profile_end(pt_profile *p, int64_t iteration, pt_fault *fault, pt_error *err);

/* Reports early, for a run that stops before the last timed update. Only the first report is
 * made. */
pt_status pt_profile_report(pt_profile *p, pt_fault *fault, pt_error *err);
