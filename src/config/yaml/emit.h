/* Settings as YAML that merges to the same settings. */
#pragma once

#include "config/yaml/tree.h"

/* Nests `leaves` by their dotted keys, in order of first appearance. Returns NULL, and the key in
 * `*unwritable`, if one holds bytes that are not UTF-8. */
const char *pt_emit_leaves(pt_arena *arena, const pt_node *leaves, int n_leaves,
                           const char **unwritable);
