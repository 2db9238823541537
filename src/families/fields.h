/* Reads and writes the fields of a config.json, for families' hooks and for the generic code. */
#pragma once

#include "families/family.h"

/* Returns NULL for a null too. */
json_t *pt_field_of(const json_t *object, const char *name);

/* Whether Python would take the value, or the root's field, for true. */
bool pt_field_is_truthy(const json_t *value);
bool pt_field_is_on(const pt_conversion *c, const char *name);

/* Returns the value as messages show it, in `arena`. */
const char *pt_field_text(pt_arena *arena, const json_t *value);

/* Refuses the value as something that ptrain does not implement. */
void pt_field_refuse(pt_conversion *c, const char *name, const json_t *value);

/* Returns the value if it is a whole number from `least` on. Otherwise refuses it, and returns
 * `least`. */
double pt_field_whole(pt_conversion *c, const char *name, const json_t *value, double least);

/* Reads a period N from the root's field, and gives every Nth layer a '1' and each other a '0'. */
void pt_field_mark_period(pt_conversion *c, const char *name, char *marks);

/* Sets a field of the root, and takes over the reference to `value`. */
void pt_field_set(pt_conversion *c, const char *name, json_t *value);
void pt_field_set_whole(pt_conversion *c, const char *name, double number);

/* Returns what describes the scaling of RoPE, or NULL. transformers 4 has rope_scaling beside
 * rope_theta, and 5 has both within rope_parameters. */
json_t *pt_field_rope(const json_t *root);
const char *pt_field_rope_type(pt_arena *arena, const json_t *rope);
