/* Carries the members of an imported config.json into the exported one. */
#pragma once

#include <jansson.h>

#include "checkpoint/format/manifest.h"

/* Removes auto_map unless the checkpoint holds every Python file that it names. */
void pt_hf_members_check_code(json_t *imported, pt_arena *arena, const pt_manifest *manifest);

/* A copy to write the run's architecture into. For another family it has none of the old one. */
json_t *pt_hf_members_copy(const json_t *imported, bool is_same_family);

/* Gives `rope_scaling` the imported members that ptrain does not read, as other runtimes may. */
void pt_hf_members_keep_rope(json_t *rope_scaling, const json_t *imported);

/* For a run that left the architecture as it was: gives `root` the imported members again, in their
 * own spelling, but for those that any training outdates. */
void pt_hf_members_restore(json_t *root, pt_arena *arena, const json_t *imported);
