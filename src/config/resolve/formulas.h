/* How the parts of resolving give keys their values. */
#pragma once

#include "config/settings.h"

/* Each result is in doubt if its formula read a value that is. OVERWRITE warns if it changes what
 * the user wrote, and DERIVE only makes the same setting plainer. */
#define OVERWRITE(key, formula, cause) (s->read_doubt = false, pt_assign(s, key, formula, cause))
#define DERIVE(key, formula) OVERWRITE(key, formula, NULL)
#define DEFAULT(key, formula) (s->read_doubt = false, pt_assign_default(s, key, formula))

void pt_assign(pt_settings *s, const char *key, double number, const char *cause);
void pt_assign_default(pt_settings *s, const char *key, double number);

/* Overwrites `key` if `winner` is set. */
void pt_assign_copy(pt_settings *s, const char *key, const char *winner);

/* Overwrites `key` with `other` if that is on. */
void pt_assign_if_on(pt_settings *s, const char *key, const char *other);

/* Reports the key, and puts it in doubt, unless it has a value. */
void pt_require(pt_settings *s, const char *key);
