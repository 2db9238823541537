/* A random permutation of any size, computed one position at a time. */
#pragma once

#include <stdint.h>

/* Where the permutation of [0, count) that `key` picks sends `position`. */
int64_t pt_shuffle_at(uint64_t key, int64_t count, int64_t position);
