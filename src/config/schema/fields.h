/* Moves the values of the schema's rows into the typed configuration, and back. */
#pragma once

#include "config/settings.h"

/* Whether the key's value is a text, and not a number. */
bool pt_key_is_text(const pt_key *key);

/* Builds a configuration from `values`, one for each row, and keeps that array. The caller fills in
 * the lists of layers, chunks and parameter groups. */
pt_config *pt_fields_fill(pt_arena *arena, const pt_value *values);

/* A row's value. Its field wins, since a copy such as verify's miniature changes only fields. */
pt_value pt_fields_read(const pt_config *config, const pt_key *key);
