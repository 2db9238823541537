/* Says what the learning rate will do in the updates that a run has left. */
#pragma once

#include "train/trainer_state.h"

void pt_rates_print(const pt_trainer *trainer);
