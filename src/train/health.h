/* Which updates end the run, and which only get a warning. */
#pragma once

#include "train/trainer.h"

/* Counts of the latest updates. */
typedef struct {
    int64_t n_stuck;   /* They overflowed at a loss scale that cannot fall. */
    int64_t n_skipped; /* They were skipped, and not just to find the loss scale. */
} pt_health;

/* Every rank comes to the same verdict. Only the one that `warns` prints. */
pt_status pt_health_check(pt_health *health, const pt_config *config,
                          const pt_update_result *result, bool warns, pt_error *err);

/* Fails a run that reaches its end without having applied an update, however short it is. */
pt_status pt_health_check_end(const pt_health *health, const pt_update_result *last, pt_error *err);
