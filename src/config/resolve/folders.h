/* What loading a configuration learns from the folders of checkpoints that it names. */
#pragma once

#include <jansson.h>

#include "config/settings.h"

/* Unless NULL, a checkpoint of the run that stands in for checkpoint.pretrained_checkpoint, whose
 * files are gone. Sets `*was_run` if that key named checkpoints of ours. */
const char *pt_settings_base_stand_in(pt_settings *s, bool *was_run);

/* Finds a checkpoint in checkpoint.save or checkpoint.load whose run had the same text for `key`,
 * which is set. Returns its recorded configuration, which the caller owns; or NULL. */
json_t *pt_settings_record_naming(pt_settings *s, const char *key, const char **checkpoint);

/* Returns the path of the config.json that a checkpoint, or one within that folder, carries; or
 * NULL. */
const char *pt_settings_carried_config(pt_settings *s, const char *folder);
