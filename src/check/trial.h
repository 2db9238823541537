/* The configurations on which a device is tried. */
#pragma once

#include "base/arena.h"
#include "config/config.h"

/* Returns adapters whose factors both have gradients from the start, and that do not outweigh their
 * base. */
pt_peft_config pt_trial_adapters(pt_peft_config peft);

/* Returns the model, length, types and optimizer of `config` as one stage on mock data, split at
 * most in two along an axis, with numbers at which every term of an op shows and none magnifies
 * rounding.
 */
pt_config pt_trial_of(const pt_config *config);

/* Returns a configuration that launches the same kinds of op with the same options, in moments. Its
 * head width is the same, and its other sizes are as well or as badly aligned. */
pt_config pt_trial_shrink(pt_arena *arena, const pt_config *config);

/* If `config` trains on examples or pairs, gives `small` mock ones to suit its batch size. */
void pt_trial_take_examples(pt_config *small, const pt_config *config);
