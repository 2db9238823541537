/* Writes a run's architecture as a Hugging Face config.json. */
#pragma once

#include <jansson.h>

#include "base/arena.h"
#include "config/config.h"

/* The text, in `arena`. It says as much as the family can, which may not be all: hf_form.h checks.
 * `imported` is the config.json that the run started from, or NULL. With `keeps_architecture`, its
 * description of the model stands in place of the run's. */
const char *pt_hf_config_text(pt_arena *arena, const pt_config *run, pt_family family,
                              const json_t *imported, bool keeps_architecture, pt_dtype dtype);

/* Its model_type. */
const char *pt_hf_config_type(pt_family family);

/* PT_NOT_IMPORTED for NULL, and for a model_type that is none of ours. */
pt_family pt_hf_config_family(const json_t *config);

/* Indented, in `arena`, with no more digits than its numbers need. */
const char *pt_hf_config_dump(pt_arena *arena, const json_t *root);
