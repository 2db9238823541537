#include "cli/rates.h"

#include <math.h>

#include "base/count.h"
#include "config/batch_schedule.h"
#include "config/schema/schema.h"
#include "optim/schedule.h"

/* These count updates from 0 at the next one, and assume that none will be skipped. */
static double rate_at(const pt_origin *origin, double update)
{
    pt_progress start = origin->progress;
    pt_batch_schedule batches = pt_batch_schedule_of(origin->inputs->plan->config);
    double taken = pt_batch_schedule_samples(&batches, (double)start.consumed_samples, update);
    return pt_schedule_rates(origin->schedule, start.scheduled_samples + (int64_t)taken).lr;
}

static double first_update_from(const pt_origin *origin, double scheduled_samples)
{
    pt_progress start = origin->progress;
    pt_batch_schedule batches = pt_batch_schedule_of(origin->inputs->plan->config);
    double consumed = (double)start.consumed_samples;
    return pt_batch_schedule_updates(
        &batches, consumed, consumed + scheduled_samples - (double)start.scheduled_samples);
}

/* A stretch of the schedule, which ends after so many samples. */
typedef struct {
    double end;
    const char *shape;
} stretch;

static const char *course(pt_arena *arena, const pt_origin *origin, double last)
{
    const pt_scheduler_config *s = &origin->schedule->scheduler;
    bool is_wsd = s->lr_decay_style == PT_WSD;
    const char *shape =
        is_wsd ? pt_schema_find("scheduler.lr_wsd_decay_style")->choices[s->lr_wsd_decay_style]
               : pt_schema_find("scheduler.lr_decay_style")->choices[s->lr_decay_style];
    const stretch stretches[] = {
        {.end = s->lr_warmup_steps, .shape = "warm-up"},
        {.end = is_wsd ? s->lr_decay_steps - s->wsd_decay_steps : 0, .shape = shape},
        {.end = s->lr_decay_style == PT_CONSTANT ? 0 : s->lr_decay_steps, .shape = shape},
        {.end = INFINITY, .shape = shape},
    };
    double next = (double)origin->progress.iteration + 1, at = 0;
    const char *text = pt_arena_printf(arena, "%.4g in update %.0f", rate_at(origin, 0), next);
    for (const stretch *part = stretches; part < stretches + PT_LENGTH(stretches); part++) {
        double end = fmin(first_update_from(origin, part->end), last);
        if (end <= at)
            continue;
        double rate = rate_at(origin, end);
        text = rate == rate_at(origin, at)
                   ? pt_arena_printf(arena, "%s; constant to update %.0f", text, next + end)
                   : pt_arena_printf(arena, "%s; %s to %.4g in update %.0f", text, part->shape,
                                     rate, next + end);
        at = end;
    }
    return text;
}

pt_rate_forecast pt_rates_forecast(pt_arena *arena, const pt_origin *origin)
{
    if (origin->inputs->plan->config->validation.skip_train)
        return (pt_rate_forecast){0};
    int64_t n_updates = pt_origin_updates_left(origin);
    if (n_updates == 0)
        return (pt_rate_forecast){
            .course = "none: the run is finished. docs/long-runs.md shows how to extend it"};
    pt_rate_forecast forecast = {.course = course(arena, origin, (double)n_updates - 1)};
    double rate = rate_at(origin, 0), before = origin->former_lr;
    if (origin->continues && fabs(rate - before) > 1e-3 * fmax(rate, before))
        forecast.jump = pt_arena_printf(
            arena, "it JUMPS from %.4g, which the checkpoint's schedule would give", before);
    return forecast;
}
