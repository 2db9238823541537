/* Finds whether a schedule gives other rates than before, and which keys are the cause. */
#include <math.h>

#include "config/record/changes.h"

#define WITH_BATCH " train.global_batch_size train.step_batch_size_schedule"

/* A schedule in normal form: fields without effect are 0, so two curves are equal if their rates
 * are. Lengths are in samples. */
typedef struct {
    double first, warmup; /* The rate rises in a line from `first` until `warmup`. */
    double peak, start;   /* It stays at `peak` until `start`. */
    pt_curve shape;       /* It then decays in this shape to `last`, at `end`. */
    double last, end;
} curve;

static bool same_curve(curve a, curve b)
{
    return a.first == b.first && a.warmup == b.warmup && a.peak == b.peak && a.start == b.start &&
           a.shape == b.shape && a.last == b.last && a.end == b.end;
}

static curve rate_curve(const pt_config *config, bool decoupled)
{
    const pt_scheduler_config *s = &config->scheduler;
    const pt_optimizer_config *o = &config->optimizer;
    decoupled &= o->has_decoupled_lr;
    double peak = decoupled ? o->decoupled_lr : o->lr, warmup = s->lr_warmup_steps;
    double last = decoupled ? o->decoupled_min_lr : o->min_lr;
    bool decays = s->lr_decay_style != PT_CONSTANT && last != peak;
    bool wsd = s->lr_decay_style == PT_WSD;

    curve c = {.peak = peak};
    if (decays) {
        c.start = wsd ? s->lr_decay_steps - s->wsd_decay_steps : warmup;
        c.shape = wsd ? s->lr_wsd_decay_style : s->lr_decay_style;
        c.last = last;
        c.end = s->lr_decay_steps;
    }
    if (c.shape == PT_INVERSE_SQUARE_ROOT && peak * sqrt(fmax(warmup, 1) / c.end) <= last)
        c.end = 0;
    if (warmup > 0 && (s->lr_warmup_init != peak || (decays && c.start < warmup))) {
        c.first = s->lr_warmup_init;
        c.warmup = warmup;
    }
    return c;
}

static curve decay_curve(const pt_scheduler_config *s)
{
    if (s->weight_decay_incr_style == PT_CONSTANT || s->start_weight_decay == s->end_weight_decay)
        return (curve){.peak = s->end_weight_decay};
    return (curve){.peak = s->start_weight_decay,
                   .shape = s->weight_decay_incr_style,
                   .last = s->end_weight_decay,
                   .end = s->wd_incr_steps};
}

static double number(const json_t *record, const char *key)
{
    return json_number_value(json_object_get(record, key));
}

/* The keys from which resolving took each horizon. */
static const char *run_keys(const json_t *record)
{
    return number(record, "scheduler.max_steps") > 0 ? "scheduler.max_steps" WITH_BATCH
           : number(record, "train.num_epochs") > 0
               ? "train.num_epochs train.train_samples train.train_iters" WITH_BATCH
           : number(record, "train.train_samples") > 0 ? "train.train_samples"
                                                       : "train.train_iters" WITH_BATCH;
}

#define LENGTH_KEYS(record, name, otherwise)                                                       \
    (number(record, name "_iters") > 0     ? name "_iters" WITH_BATCH                              \
     : number(record, name "_samples") > 0 ? name "_samples"                                       \
                                           : (otherwise))

static const char *decay_keys(const json_t *record)
{
    return LENGTH_KEYS(record, "scheduler.lr_decay", run_keys(record));
}

static const char *tail_keys(const json_t *record)
{
    return LENGTH_KEYS(record, "scheduler.lr_wsd_decay", decay_keys(record));
}

static const char *warmup_keys(const json_t *record)
{
    return LENGTH_KEYS(record, "scheduler.lr_warmup", "scheduler.lr_warmup_fraction");
}

/* Blames a changed horizon on the keys that set it now, or else on those that set it before, or
 * else on the decay's keys, since a warm-up may be a fraction of the decay. */
static void judge_horizon(pt_comparison *c, const char *name, const char *keys(const json_t *))
{
    if (pt_changes_differ(c, name) &&
        !pt_changes_blame(c, PT_SCHEDULE_CHANGE, keys(c->record_now)) &&
        !pt_changes_blame(c, PT_SCHEDULE_CHANGE, keys(c->record_before)))
        pt_changes_judge(c, name, PT_SCHEDULE_CHANGE,
                         keys == warmup_keys ? decay_keys(c->record_now) : "");
}

static void judge_rate(pt_comparison *c, bool decoupled)
{
    if (same_curve(rate_curve(c->before, decoupled), rate_curve(c->now, decoupled)))
        return;
    const pt_scheduler_config *s = &c->now->scheduler;
    if (decoupled)
        pt_changes_judge(c, "optimizer.has_decoupled_lr", PT_SCHEDULE_CHANGE,
                         "optimizer.decoupled_lr");
    pt_changes_blame(c, PT_SCHEDULE_CHANGE, decoupled ? "optimizer.decoupled_lr" : "optimizer.lr");
    pt_changes_blame(c, PT_SCHEDULE_CHANGE, "scheduler.lr_decay_style");
    judge_horizon(c, "scheduler.lr_warmup_steps", warmup_keys);
    if (s->lr_warmup_steps > 0)
        pt_changes_blame(c, PT_SCHEDULE_CHANGE, "scheduler.lr_warmup_init");
    if (s->lr_decay_style == PT_CONSTANT)
        return;
    pt_changes_blame(c, PT_SCHEDULE_CHANGE,
                     decoupled ? "optimizer.decoupled_min_lr" : "optimizer.min_lr");
    judge_horizon(c, "scheduler.lr_decay_steps", decay_keys);
    if (s->lr_decay_style != PT_WSD)
        return;
    pt_changes_blame(c, PT_SCHEDULE_CHANGE, "scheduler.lr_wsd_decay_style");
    judge_horizon(c, "scheduler.wsd_decay_steps", tail_keys);
}

static void judge_weight_decay(pt_comparison *c)
{
    const pt_scheduler_config *s = &c->now->scheduler;
    if (same_curve(decay_curve(&c->before->scheduler), decay_curve(s)))
        return;
    const char *source = "optimizer.weight_decay";
    double fallback = number(c->record_now, source);
    pt_changes_judge(c, "scheduler.start_weight_decay", PT_SCHEDULE_CHANGE,
                     s->start_weight_decay == fallback ? source : "");
    pt_changes_judge(c, "scheduler.end_weight_decay", PT_SCHEDULE_CHANGE,
                     s->end_weight_decay == fallback ? source : "");
    pt_changes_blame(c, PT_SCHEDULE_CHANGE, "scheduler.weight_decay_incr_style");
    if (decay_curve(s).shape != PT_CONSTANT)
        judge_horizon(c, "scheduler.wd_incr_steps", run_keys);
}

void pt_changes_judge_schedule(pt_comparison *c)
{
    judge_rate(c, false);
    judge_rate(c, true);
    judge_weight_decay(c);
}
