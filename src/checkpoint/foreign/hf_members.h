/* Carries the members of an imported config.json into the exported one. */
#pragma once

#include "checkpoint/format/manifest.h"
#include "families/family.h"

/* Removes auto_map unless the checkpoint holds every Python file that it names. */
void pt_hf_members_check_code(json_t *imported, pt_arena *arena, const pt_manifest *manifest);

/* Returns a copy into which to write the run's architecture as `family` describes it. Unless that
 * is the imported family, the copy has none of the old architecture. */
json_t *pt_hf_members_copy(pt_arena *arena, const json_t *imported, const pt_family *family,
                           bool is_same_family);

/* Gives `rope_scaling` the imported members that ptrain does not read, as other runtimes may. */
void pt_hf_members_keep_rope(json_t *rope_scaling, const json_t *imported);

/* Gives `root` the imported members again, in their own spelling, except those that any training
 * outdates. It serves a run that left the architecture as it was. */
void pt_hf_members_restore(json_t *root, pt_arena *arena, const json_t *imported,
                           const pt_family *family);
