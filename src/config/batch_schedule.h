/* The global batch size over a run. A configuration holds it as Megatron's text, "0:768 250B:1536":
 * from that many tokens on, that size. Counts are doubles, since resolving has not yet bounded
 * them; those of a valid run are exact. */
#pragma once

#include "config/config.h"

#define BATCH_SCHEDULE_KEY "train.step_batch_size_schedule"

enum { PT_MOST_BATCH_STEPS = 256 };

/* An update that starts at `first_sample` or later takes `size` samples. */
typedef struct {
    double first_sample, size;
} pt_batch_step;

/* The steps are in order, and the first starts at sample 0. */
typedef struct {
    pt_batch_step steps[PT_MOST_BATCH_STEPS];
    int count;
} pt_batch_schedule;

/* Reads `text`, or makes one step of `size` if that is NULL or wrong. Returns what is wrong with
 * it, or NULL. */
const char *pt_batch_schedule_read(pt_batch_schedule *out, const char *text, double seq_length,
                                   double size);

pt_batch_schedule pt_batch_schedule_of(const pt_config *config);

typedef struct {
    double smallest, largest;
} pt_batch_bounds;

pt_batch_bounds pt_batch_schedule_bounds(const pt_batch_schedule *schedule);

/* Returns the first size that is no multiple of `unit`, or 0. */
double pt_batch_schedule_uneven(const pt_batch_schedule *schedule, double unit);

/* The samples that `n_updates` take, if `consumed` came before them. */
double pt_batch_schedule_samples(const pt_batch_schedule *schedule, double consumed,
                                 double n_updates);

/* The fewest updates that take a run from `consumed` samples to at least `wanted`. */
double pt_batch_schedule_updates(const pt_batch_schedule *schedule, double consumed, double wanted);
