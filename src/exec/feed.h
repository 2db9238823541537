/* What a rank's microbatches read: its share of a batch, and what each target weighs. */
#pragma once

#include "data/dataset.h"
#include "plan/plan.h"

/* Fills host memory as pt_plan_feed lays it out, less the rates. `sample` has room to read one. */
pt_status pt_feed_read(const pt_plan *plan, const pt_dataset *dataset, int rank,
                       const pt_action_list *list, pt_split split, int64_t first_sample,
                       int32_t *sample, void *feed, pt_error *err);

/* The count of targets that the weights assume, where the step must correct it; otherwise 0. */
double pt_feed_planned_targets(const pt_config *config);
