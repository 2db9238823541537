/* How far a packed microbatch is padded. */
#pragma once

#include "exec/executor.h"

/* Returns the length on which a list runs so many tokens. It never falls as they rise, and is its
 * own result. */
int64_t pt_length_for_tokens(const pt_executor *executor, const pt_action_list *list,
                             int64_t n_tokens);

/* Returns the rows on which the head runs so many of a context rank's targets. */
int64_t pt_length_for_targets(const pt_executor *executor, const pt_action_list *list,
                              int64_t n_targets);

/* Whether the device chooses algorithms for each shape, and so is given only a few. */
bool pt_lengths_are_few(const pt_executor *executor);

/* Whether CUDA graphs capture a list's passes, whose shapes then cannot change. */
bool pt_lengths_are_fixed(const pt_plan *plan, const pt_action_list *list);
