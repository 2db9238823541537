/* The class of every key that Megatron-Bridge has: honoured, inert, unsupported or ignored. */
#pragma once

#include <stdbool.h>

#include "base/arena.h"

/* The upstream whose keys and guards the tables model. */
#define PT_MEGATRON_VERSION "Megatron-Bridge 067f987d with PR 5933, over Megatron-LM d98e8a64"

typedef enum {
    PT_HONOURED,
    PT_INERT,       /* The key only picks a fused kernel or a Python detail in Megatron. */
    PT_UNSUPPORTED, /* It is refused unless its value is neutral. */
    PT_IGNORED,     /* A service that ptrain lacks, and that cannot change the result: a warning. */
} pt_key_class;

typedef struct {
    const char *name; /* A key that is not honoured also covers all that is nested in it. */
    pt_key_class class;
    const char *neutral;  /* Besides null, the value that asks for nothing; NULL for "off". */
    const char *synonyms; /* Other values that leave the feature off, between bars; or NULL. */
} pt_known_key;

/* Lists the keys of all classes, the honoured ones first. */
const pt_known_key *pt_schema_known_keys(pt_arena *arena, int *count);

/* Whether `key` is an inert key, or lies within one. */
bool pt_schema_is_inert(const char *key);
