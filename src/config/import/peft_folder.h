/* Sets the peft keys from the folder that peft.adapter_path names. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "config/settings.h"

#define PT_PEFT_CONFIG "adapter_config.json"
#define PT_PEFT_WEIGHTS "adapter_model.safetensors"

/* Our exports add this file, which PEFT does not read. It has those of the keys below that say
 * which factors were one adapter, so that they come back as one. */
#define PT_PEFT_FORM "ptrain_adapter.json"
extern const char *const pt_peft_form_keys[]; /* A NULL ends them. */

/* Reads one of the folder's JSON objects. The caller owns `*out`, which is NULL after a failure. */
pt_status pt_peft_folder_read(json_t **out, pt_arena *arena, const char *folder, const char *name,
                              pt_error *err);

/* The part of resolving that takes the rank, scale and dropout, and refuses options that we lack.
 */
void pt_settings_import_adapters(pt_settings *s);

/* Takes the targets, which depend on the model's layers, and checks the folder's tensors against
 * the result. It runs once nothing else is wrong, and returns whether it has set a key. */
bool pt_settings_match_adapters(pt_settings *s, const pt_config *config);
