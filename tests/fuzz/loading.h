/* Loads a configuration, and holds the outcome to what every command relies on. */
#pragma once

#include "config/load.h"
#include "fuzz/harness.h"

/* Returns NULL if the configuration is refused. */
const pt_config *fuzz_load(pt_arena *arena, const pt_config_request *request);
