/* Fills what a run starts from: the weights and the rotary table. */
#pragma once

#include "checkpoint/hf_weights.h"
#include "train/executor.h"

/* A rank draws, or reads from `imported` if that is not NULL, only the weights that it updates.
 * Every action list begins by gathering the rest. */
pt_status pt_initialise(const pt_executor *executor, const pt_hf_weights *imported, pt_error *err);
