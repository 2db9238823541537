/* What changes from one update to the next. It lives in device memory, so that a step needs
 * nothing from the host once it is queued. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/portable.h"

typedef struct {
    double lr, weight_decay;
    double correction1, correction2; /* Adam's 1 - βᵗ. */
} pt_rates;

/* How many steps the host may queue before it reads the first one's outcome. */
enum { PT_STEPS_IN_FLIGHT = 2 };

/* A skipped update does not advance the schedule, and the host learns of it late. So it sends the
 * rates for every count of finished updates that the device may have reached. */
typedef struct {
    int64_t first_update;
    pt_rates rates[PT_STEPS_IN_FLIGHT];
} pt_rate_window;

typedef struct {
    double sum, n_targets;
} pt_loss_sums;

typedef struct {
    double aux, seq_aux, z;
} pt_router_sums;

/* Sums over a step's work, which are then summed over ranks. */
typedef struct {
    pt_loss_sums loss;
    double grad_squares;
    pt_router_sums router;
} pt_totals;

typedef struct {
    pt_totals totals;
    int64_t updates_done; /* Skipped ones do not count. */
    pt_rates rates;
    double grad_norm;
    float clip_factor;
    bool skipped;
} pt_step_state;

/* Turns the totals into this update's decisions. A `clip_norm` of 0 or less disables clipping.
 * With `planned_targets` above 0, the gradient was weighted as if that many tokens were targets,
 * and the norm and the factor correct it to the number that were. */
PT_PORTABLE void pt_step_decide(pt_step_state *state, const pt_rate_window *window,
                                double clip_norm, double planned_targets)
{
    pt_loss_sums loss = state->totals.loss;
    double scale = planned_targets > 0 ? planned_targets / fmax(loss.n_targets, 1.0) : 1;
    state->rates = window->rates[state->updates_done - window->first_update];
    state->grad_norm = scale * sqrt(state->totals.grad_squares);
    double clip = clip_norm > 0 ? fmin(1.0, clip_norm / (state->grad_norm + 1e-6)) : 1;
    state->clip_factor = (float)(scale * clip);
    state->skipped = !isfinite(state->grad_norm) || !isfinite(loss.sum);
    state->updates_done += !state->skipped;
}
