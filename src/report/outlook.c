#include "report/outlook.h"

#include <stdio.h>

#include "base/clock.h"

pt_outlook pt_outlook_open(int64_t consumed_samples, double samples_left)
{
    return (pt_outlook){.end_samples = (double)consumed_samples + samples_left,
                        .timed_from_samples = consumed_samples,
                        .timed_from_s = pt_clock_seconds()};
}

/* The estimate goes by samples, since the batch may grow. */
void pt_outlook_note(pt_outlook *outlook, const pt_update_result *result)
{
    double now_s = pt_clock_seconds(), timed_s = now_s - outlook->timed_from_s;
    if (result->is_passed_over) {
        outlook->timed_from_samples += result->batch_size;
        return;
    }
    double sample_s = timed_s / (double)(result->consumed_samples - outlook->timed_from_samples);
    outlook->update_s = timed_s / (double)++outlook->n_timed;
    outlook->left_s = sample_s * fmax(outlook->end_samples - (double)result->consumed_samples, 0);
    outlook->loss = result->loss;
    outlook->tokens_per_s = result->n_tokens / result->seconds;
    outlook->mfu = result->mfu;
    /* The first update pays for warming up, so it counts only until there is another. */
    if (outlook->n_noted++ == 0) {
        outlook->n_timed = 0;
        outlook->timed_from_samples = result->consumed_samples;
        outlook->timed_from_s = now_s;
    }
}

pt_short_text pt_outlook_time_left(const pt_outlook *outlook)
{
    int whole = (int)fmin(ceil(outlook->left_s), INT32_MAX), days = whole / 86400;
    pt_short_text out;
    int used = days ? snprintf(out.text, sizeof out.text, "%dd ", days) : 0;
    snprintf(out.text + used, sizeof out.text - (size_t)used, "%d:%02d:%02d", whole / 3600 % 24,
             whole / 60 % 60, whole % 60);
    return out;
}
