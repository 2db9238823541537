/* Recognises the folders in which Megatron saves a run, and takes settings from them. */
#pragma once

#include "config/settings.h"

#define PT_SAVED_SETTINGS "run_config.yaml"
#define PT_SAVED_TOKENIZER "tokenizer"

/* Returns the update's folder that `folder` is, or the newest that Megatron has finished within it;
 * or NULL if it is not Megatron's. The result need not exist. `folder` may be NULL. */
const char *pt_saved_run_update(pt_arena *arena, const char *folder);

/* Says why ptrain cannot read an update's folder, in words that follow its name; or NULL. */
const char *pt_saved_run_fault(pt_arena *arena, const char *update);

/* The settings that Bridge saved with the checkpoint that the run starts from, or NULL.
 * `*continues` says whether the run takes more than its weights. */
const char *pt_saved_run_settings(pt_settings *s, bool *continues);

/* Adds those of the `saved` leaves that the run takes over, beneath all that the user wrote. */
void pt_saved_run_underlay(pt_settings *s, const pt_settings *saved, bool continues);
