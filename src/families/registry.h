/* The model families that ptrain imports and exports. */
#pragma once

#include "families/family.h"

extern const pt_family *const pt_families[];
extern const int pt_family_count;

/* Ignores case. Returns NULL for NULL, and for a model_type that is not registered. */
const pt_family *pt_family_find(const char *model_type);

/* Returns a new reference to the config.json of the language model alone: `root` itself, or what a
 * multimodal model's says of its text part. NULL gives NULL. */
json_t *pt_family_unwrap(json_t *root);
