/* How fast a run goes by the wall clock, and so how long it has left. */
#pragma once

#include "base/text.h"
#include "report/result.h"

typedef struct {
    double end_samples; /* What the run will have consumed at its end. */
    int64_t n_noted, n_timed, timed_from_samples;
    double timed_from_s;

    /* These are set once an update is noted. The times include evaluations and saves. */
    double update_s, left_s;
    double loss, tokens_per_s, mfu; /* The latest update's. */
} pt_outlook;

pt_outlook pt_outlook_open(int64_t consumed_samples, double samples_left);
void pt_outlook_note(pt_outlook *outlook, const pt_update_result *result);

/* "2d 3:04:05" */
pt_short_text pt_outlook_time_left(const pt_outlook *outlook);
