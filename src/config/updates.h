/* A list of updates, which a configuration holds as one text such as "7, 90-99". */
#pragma once

#include "config/yaml/tree.h"

/* Turns a written list into its text form, which is NULL if it is empty. Returns false unless every
 * item is a number from 1, or a range of them. */
bool pt_updates_spell(const char **text, pt_arena *arena, const pt_node *node);

/* Whether the list has this update. `text` may be NULL. */
bool pt_updates_have(const char *text, int64_t update);

/* The length of a run of `n_epochs`, which may be fractional. */
double pt_updates_in_epochs(double n_epochs, double updates_per_epoch);
