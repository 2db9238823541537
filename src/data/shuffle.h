/* A random permutation of any size, computed one position at a time. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"

/* Returns element `position` of the permutation of [0, count) that `key` chooses. */
int64_t pt_shuffle_at(uint64_t key, int64_t count, int64_t position);

typedef struct {
    bool is_on;
    int64_t seed;
} pt_shuffling;

/* Names the key that gives another order than before; or returns NULL. */
const char *pt_shuffle_change(pt_arena *arena, pt_shuffling before, pt_shuffling now);
