/* Gives our process groups the NCCL options that the configuration holds under Megatron's names. */
#pragma once

#include "base/arena.h"
#include "comm/nccl.h"
#include "config/config.h"

/* Sets the options of `setup`, one for each kind of group. */
void pt_tuning_apply(pt_nccl_setup *setup, pt_arena *arena, const pt_config *config);

/* Whether any group asks for a stream of high priority. All streams but the main one then get it.
 */
bool pt_tuning_is_urgent(const pt_config *config);
