/* A random permutation of any size, computed one position at a time. */
#pragma once

#include <stdint.h>

/* Returns element `position` of the permutation of [0, count) that `key` chooses. */
int64_t pt_shuffle_at(uint64_t key, int64_t count, int64_t position);
