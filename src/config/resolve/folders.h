/* What loading a configuration learns from the folders of checkpoints that it names. */
#pragma once

#include "config/settings.h"

/* Unless NULL, a checkpoint of the run that stands in for checkpoint.pretrained_checkpoint, whose
 * files are gone. Sets `*was_run` if that key named checkpoints of ours. */
const char *pt_settings_base_stand_in(pt_settings *s, bool *was_run);
