/* Resolves the sizes of batches, and the run's length in updates and in samples. */
#include <math.h>

#include "config/batch_schedule.h"
#include "config/mesh_keys.h"
#include "config/resolve/formulas.h"
#include "config/updates.h"

#define BATCH_KEY "train.global_batch_size"

static pt_batch_schedule schedule_of(pt_settings *s)
{
    pt_batch_schedule schedule;
    const char *text = pt_settings_read(s, BATCH_SCHEDULE_KEY)->text;
    pt_batch_schedule_read(&schedule, text, text ? GET("dataset.seq_length") : 1, GET(BATCH_KEY));
    return schedule;
}

/* Memory is planned for the largest batch, so that stands for the global batch size. */
static void take_largest_batch(pt_settings *s)
{
    pt_value *text = pt_settings_at(s, BATCH_SCHEDULE_KEY);
    pt_batch_schedule schedule;
    s->read_doubt = text->in_doubt;
    const char *fault = pt_batch_schedule_read(&schedule, text->text, GET("dataset.seq_length"), 1);
    if (fault && !s->read_doubt)
        pt_settings_report(s, "batch-schedule", BATCH_SCHEDULE_KEY, NULL,
                           FORMAT(BATCH_SCHEDULE_KEY " cannot be read: %s", fault),
                           "Write steps of TOKENS:SIZE, such as \"0:768 250B:1536\". The suffixes "
                           "are K, M, B and T.");
    text->in_doubt = s->read_doubt |= fault != NULL;
    pt_assign(s, BATCH_KEY, pt_batch_schedule_bounds(&schedule).largest, BATCH_SCHEDULE_KEY);
}

/* A batch too small to round down stays as it is, for the rules to refuse. */
static double fitted_batch(pt_settings *s)
{
    double batch = GET(BATCH_KEY);
    if (!ON("train.decrease_batch_size_if_needed") || batch < GET("samples_at_once"))
        return batch;
    return batch - fmod(batch, GET("samples_at_once"));
}

static double uneven_batch(pt_settings *s)
{
    pt_batch_schedule schedule = schedule_of(s);
    return pt_batch_schedule_uneven(&schedule, GET("samples_at_once"));
}

/* The first count of microbatches that Megatron cannot interleave in whole enough groups, or 0. */
static double ungrouped_microbatches(pt_settings *s)
{
    pt_batch_schedule schedule = schedule_of(s);
    double group = GET(GROUP_KEY);
    for (int i = 0; i < schedule.count; i++) {
        double count = schedule.steps[i].size / GET("samples_at_once"), rest = fmod(count, group);
        if (group > count || (rest > 0 && rest < GET(PP_KEY)))
            return count;
    }
    return 0;
}

/* As in Megatron, a constant batch stops short of train_samples, and a schedule goes beyond it. */
static double updates_in_samples(pt_settings *s)
{
    if (!ON("train.train_samples"))
        return 0;
    pt_batch_schedule schedule = schedule_of(s);
    return IS_SET(BATCH_SCHEDULE_KEY) || ON("train.num_epochs")
               ? pt_batch_schedule_updates(&schedule, 0, GET("train.train_samples"))
               : floor(GET("train.train_samples") / GET(BATCH_KEY));
}

/* Until the data is counted, any length serves: nothing that is planned depends on it. The key
 * stays unset, so that it is never printed. */
static void resolve_epochs(pt_settings *s)
{
    if (!ON("n_examples")) {
        if (!WRITTEN("train.train_iters"))
            *pt_settings_at(s, "train.train_iters") = (pt_value){
                .number = 1, .in_doubt = pt_settings_at(s, "train.num_epochs")->in_doubt};
    } else if (ON("dataset.has_examples")) {
        OVERWRITE(
            "train.train_iters",
            pt_updates_in_epochs(GET("train.num_epochs"), ceil(GET("n_examples") / GET(BATCH_KEY))),
            "train.num_epochs");
    } else {
        DERIVE("train.train_samples",
               fmin(pt_updates_in_epochs(GET("train.num_epochs"), GET("n_examples")), 9e15));
        OVERWRITE("train.train_iters", updates_in_samples(s), "train.num_epochs");
    }
}

void pt_settings_resolve_batches(pt_settings *s)
{
    pt_require(s, "train.micro_batch_size");
    DERIVE("samples_at_once", GET("train.micro_batch_size") * GET("dp"));
    if (pt_settings_at(s, BATCH_SCHEDULE_KEY)->set ||
        pt_settings_at(s, BATCH_SCHEDULE_KEY)->written) {
        take_largest_batch(s);
    } else {
        pt_require(s, BATCH_KEY);
        OVERWRITE(BATCH_KEY, fitted_batch(s), "train.decrease_batch_size_if_needed");
    }
    DERIVE("uneven_batch", uneven_batch(s));
    DEFAULT("validation.eval_micro_batch_size", GET("train.micro_batch_size"));
    DEFAULT("validation.eval_global_batch_size", GET(BATCH_KEY));
    DERIVE("microbatches", ceil(fmax(GET(BATCH_KEY) / GET("train.micro_batch_size"),
                                     GET("validation.eval_global_batch_size") /
                                         GET("validation.eval_micro_batch_size")) /
                                GET("dp")));
    DERIVE("ungrouped_microbatches", ungrouped_microbatches(s));
    DEFAULT("train.train_iters", updates_in_samples(s));
    if (pt_settings_may_be_set(s, "train.num_epochs"))
        resolve_epochs(s);
}

double pt_settings_samples_in(pt_settings *s, double n_updates, double end)
{
    pt_batch_schedule schedule = schedule_of(s);
    double n_before = fmax(pt_batch_schedule_updates(&schedule, 0, end) - n_updates, 0);
    return pt_batch_schedule_samples(&schedule, pt_batch_schedule_samples(&schedule, 0, n_before),
                                     n_updates);
}
