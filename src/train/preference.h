/* DPO on the host. A pair's loss needs four sums of log-probabilities: of its two sequences, under
 * the model as it is and under the reference, which is the model at update 0. The reference's sums
 * are found before the first update and kept in checkpoints, so no second model is held. */
#pragma once

#include "exec/packing.h"
#include "train/trainer_state.h"

/* Takes the reference's sums from the checkpoint that the run continues, or makes room for them.
 * Fails if some are missing, and the model that they come from is gone. */
pt_status pt_preference_open(pt_trainer *trainer, pt_arena *arena, pt_error *err);

/* Counts the pairs that the run may use, and whose reference sums are not yet known. */
int64_t pt_preference_n_unscored(const pt_trainer *trainer);

/* Finds those sums, if there are any, unless a stop or a fault cuts it short. `out` has no loss.
 * Collective.
 */
pt_status pt_preference_score_reference(pt_trainer *trainer, pt_evaluation *out, pt_error *err);

/* Runs a batch forward through `list`, and waits for it. Its pairs' sums go to the slot, and each
 * item gets the derivative of its pair's loss by its own negative log-probability. Collective. */
pt_status pt_preference_weigh(pt_trainer *trainer, pt_trainer_slot *slot,
                              const pt_action_list *list, pt_split split, pt_items *items,
                              pt_error *err);
