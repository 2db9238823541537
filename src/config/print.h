/* The resolved configuration as YAML that reads back to itself. */
#pragma once

#include "base/error.h"
#include "config/load.h"

typedef struct {
    const pt_config *config; /* The result of pt_config_load(). */
    const char *yaml;        /* NULL if a finding is an error. */
} pt_printed_config;

/* Loads, and prints each key that has a value. Read back on the same world, the text gives the same
 * fingerprint, the same text and no new finding. A model that cannot be seen leaves only what was
 * written. Fails only for settings that YAML cannot hold. */
pt_status pt_config_print(pt_printed_config *out, pt_arena *arena, const pt_config_request *request,
                          pt_findings *findings, pt_error *err);
