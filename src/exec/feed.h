/* Lays out a rank's share of a global batch for the device, with the weight of each target. */
#pragma once

#include "data/dataset.h"
#include "plan/plan.h"

/* Fills the host memory `feed` as pt_plan_feed() lays it out, except for its pt_feed_head. Each
 * sample is read into `sample` on the way. */
pt_status pt_feed_read(const pt_plan *plan, const pt_dataset *dataset, int rank,
                       const pt_action_list *list, pt_split split, int64_t first_sample,
                       pt_sample *sample, void *feed, pt_error *err);
