/* The model families that ptrain imports and exports. */
#pragma once

#include "families/family.h"

extern const pt_family *const pt_families[];
extern const int pt_family_count;

/* Ignores case. Returns NULL for NULL, and for a model_type that is not registered. */
const pt_family *pt_family_find(const char *model_type);
