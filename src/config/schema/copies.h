/* Settings that have several keys: older spellings, and the copies that sections keep. */
#pragma once

#include "config/settings.h"

/* Each row is a section, and those of its keys that mixed_precision has too. */
enum { PT_PRECISION_SECTION_COUNT = 3 };
extern const char *const pt_precision_copies[PT_PRECISION_SECTION_COUNT][2];

/* The last part of merging. A later file or override wins, whichever of a setting's keys it writes,
 * so this removes the leaves that lose. Resolving settles those that one file writes together. */
void pt_copies_merge(pt_settings *s);
