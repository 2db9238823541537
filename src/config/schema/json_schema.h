/* The table of keys as JSON. The caller owns each result. */
#pragma once

#include <jansson.h>

#include "base/arena.h"
#include "config/schema/schema.h"

/* A JSON Schema (draft 7) for one file, for editors. It knows keys, types, ranges and choices, and
 * leaves the rules to `validate`. */
json_t *pt_json_schema(pt_arena *arena);

/* The key's choices as a list, or NULL if it has none. */
json_t *pt_json_choices(const pt_key *row);

/* The key's default. It is JSON's null where the default is computed, or there is none. */
json_t *pt_json_default(const pt_key *row);
