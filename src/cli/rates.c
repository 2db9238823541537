#include "cli/rates.h"

#include <inttypes.h>
#include <math.h>

#include "base/count.h"
#include "cli/summary.h"
#include "config/schema/schema.h"
#include "optim/schedule.h"
#include "train/loop.h"

/* These count updates from 0 at the next one, and assume that none will be skipped. */
static double rate_at(const pt_trainer *trainer, double update)
{
    pt_progress start = trainer->origin.progress;
    double taken =
        pt_batch_schedule_samples(&trainer->batches, (double)start.consumed_samples, update);
    return pt_schedule_rates(trainer->origin.schedule, start.scheduled_samples + (int64_t)taken).lr;
}

static double first_update_from(const pt_trainer *trainer, double scheduled_samples)
{
    pt_progress start = trainer->origin.progress;
    double consumed = (double)start.consumed_samples;
    return pt_batch_schedule_updates(&trainer->batches, consumed,
                                     consumed + scheduled_samples -
                                         (double)start.scheduled_samples);
}

/* A stretch of the schedule, which ends after so many samples. */
typedef struct {
    double end;
    const char *shape;
} stretch;

static const char *course(pt_arena *arena, const pt_trainer *trainer, double last)
{
    const pt_scheduler_config *s = &trainer->origin.schedule->scheduler;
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
    double next = (double)trainer->origin.progress.iteration + 1, at = 0;
    const char *text = pt_arena_printf(arena, "%.4g in update %.0f", rate_at(trainer, 0), next);
    for (const stretch *part = stretches; part < stretches + PT_LENGTH(stretches); part++) {
        double end = fmin(first_update_from(trainer, part->end), last);
        if (end <= at)
            continue;
        double rate = rate_at(trainer, end);
        text = rate == rate_at(trainer, at)
                   ? pt_arena_printf(arena, "%s; constant to update %.0f", text, next + end)
                   : pt_arena_printf(arena, "%s; %s to %.4g in update %.0f", text, part->shape,
                                     rate, next + end);
        at = end;
    }
    return text;
}

void pt_rates_print(const pt_trainer *trainer)
{
    const pt_origin *origin = &trainer->origin;
    if (trainer->inputs->plan->config->validation.skip_train)
        return;
    int64_t n_updates = pt_loop_updates_left(trainer);
    if (n_updates == 0) {
        pt_summary_line("rate",
                        "none: the run is finished. docs/long-runs.md shows how to extend it");
        return;
    }
    pt_arena arena = {0};
    pt_summary_line("rate", "%s", course(&arena, trainer, (double)n_updates - 1));
    pt_arena_free(&arena);
    double rate = rate_at(trainer, 0), before = origin->former_lr;
    if (origin->continues && fabs(rate - before) > 1e-3 * fmax(rate, before))
        pt_summary_line("", "it JUMPS from %.4g, which the checkpoint's schedule would give",
                        before);
}
