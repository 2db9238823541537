#include "data/shuffle.h"

#include <assert.h>
#include <inttypes.h>

#include "base/random.h"

/* A Feistel network makes only even permutations, which a small count would show unless it is a
 * small part of the network's range. */
enum { MIN_HALF_BITS = 4, ROUNDS = 8 };

/* A bijection on numbers of 2 * half_bits bits. */
static uint64_t feistel(uint64_t key, int half_bits, uint64_t x)
{
    uint64_t mask = ((uint64_t)1 << half_bits) - 1, left = x >> half_bits, right = x & mask;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t mixed = left ^ (pt_random_at(key, right * ROUNDS + round) & mask);
        left = right;
        right = mixed;
    }
    return left << half_bits | right;
}

int64_t pt_shuffle_at(uint64_t key, int64_t count, int64_t position)
{
    assert(position >= 0 && position < count);
    int half_bits = MIN_HALF_BITS;
    while ((uint64_t)(count - 1) >> half_bits >> half_bits)
        half_bits++;

    /* Following a cycle until it is back in range leaves a bijection on the range. */
    uint64_t x = (uint64_t)position;
    do
        x = feistel(key, half_bits, x);
    while (x >= (uint64_t)count);
    return (int64_t)x;
}

const char *pt_shuffle_change(pt_arena *arena, pt_shuffling before, pt_shuffling now)
{
    if (before.is_on != now.is_on)
        return now.is_on ? "dataset.shuffle was false and is true"
                         : "dataset.shuffle was true and is false";
    if (now.is_on && before.seed != now.seed)
        return pt_arena_printf(
            arena, "dataset.random_seed (by default rng.seed) was %" PRId64 " and is %" PRId64,
            before.seed, now.seed);
    return NULL;
}
