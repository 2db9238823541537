/* Sends one batch through a list: its feed goes to the device, and its outcome comes back to a
 * slot. All of it is collective. */
#pragma once

#include "exec/packing.h"
#include "train/trainer_state.h"

/* Returns the slot of a batch, emptied, and starts its clock. */
pt_trainer_slot *pt_queue_begin(pt_trainer *trainer, int64_t batch);

/* These do not wait. The first takes samples of a stream of tokens. */
pt_status pt_queue_samples(pt_trainer *trainer, pt_trainer_slot *slot, const pt_action_list *list,
                           pt_split split, pt_range samples, pt_error *err);
pt_status pt_queue_items(pt_trainer *trainer, pt_trainer_slot *slot, const pt_action_list *list,
                         const pt_items *items, pt_error *err);

/* Runs a forward-only list, waits for it, and gives every rank each item's sum of
 * log-probabilities. If the outcome counts a failure, the sums mean nothing. */
pt_status pt_queue_score(pt_trainer *trainer, pt_trainer_slot *slot, const pt_action_list *list,
                         const pt_items *items, bool drops, double *sums, pt_error *err);

/* Waits until `slot->outcome` is there. */
pt_status pt_queue_await(const pt_trainer *trainer, const pt_trainer_slot *slot, pt_error *err);
