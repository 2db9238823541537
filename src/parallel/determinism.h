/* Holds NCCL to the algorithms whose order of summing repeats from run to run. */
#pragma once

#include "config/config.h"

/* Sets NCCL_ALGO if the configuration asks for that, and refuses a value that would not repeat.
 * Call it before NCCL starts. */
pt_status pt_determinism_hold_nccl(const pt_config *config, pt_error *err);
