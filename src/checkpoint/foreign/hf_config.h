/* Writes a run's architecture as a Hugging Face config.json. */
#pragma once

#include "checkpoint/foreign/hf_attempt.h"

/* Returns a config.json that says as much as the family can, which may not be all: hf_form.h
 * checks. `imported` is the config.json that the run started from, or NULL. With
 * `keeps_architecture`, its description of the model stands in place of the run's. */
const char *pt_hf_config_text(pt_hf_attempt *attempt, const json_t *imported,
                              bool keeps_architecture, pt_dtype dtype);

/* Returns NULL for NULL, and for a model_type that is none of ours. */
const pt_family *pt_hf_config_family(const json_t *config);

/* Returns the JSON indented, in `arena`, with no more digits than its numbers need. */
const char *pt_hf_config_dump(pt_arena *arena, const json_t *root);
