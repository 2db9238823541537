/* The signals that train.exit_signal can name: those that schedulers send as a warning. */
#pragma once

#include "config/schema/choices.h"

#define SIGNAL_KEY "train.exit_signal"

/* The choice of train.exit_signal indexes both arrays. */
extern const char *const pt_signal_names[PT_MAX_CHOICES];
extern const int pt_signal_numbers[PT_MAX_CHOICES];
