/* Advice for keys that were written from habit, as TRL and PEFT name them. */
#pragma once

typedef struct {
    const char *names;  /* Last names, with spaces between; or whole keys, for common words. */
    const char *key;    /* What ptrain takes instead; or NULL. */
    const char *advice; /* Left out where naming `key` says it all. */
} pt_foreign_name;

/* Returns NULL for a key that is none of theirs. */
const pt_foreign_name *pt_other_trainers_find(const char *key);
