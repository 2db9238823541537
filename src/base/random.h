/* Counter-based random numbers: each is a pure function of a key and an index, so any rank can
 * draw any part of a stream, and there is no state to save. */
#pragma once

#include <math.h>
#include <stdint.h>

#include "base/portable.h"

/* SplitMix64's finaliser: a bijection in which every input bit reaches every output bit. */
PT_PORTABLE uint64_t pt_random_mix(uint64_t x)
{
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

/* 64 random bits, which also serve as the key of a sub-stream. */
PT_PORTABLE uint64_t pt_random_at(uint64_t key, uint64_t index)
{
    return pt_random_mix(key ^ pt_random_mix(index + 0x9e3779b97f4a7c15u));
}

/* The sub-stream that `name` picks. Also a hash of the text. */
PT_PORTABLE uint64_t pt_random_named(uint64_t key, const char *name)
{
    do
        key = pt_random_at(key, (unsigned char)*name);
    while (*name++);
    return key;
}

/* A standard normal value, by Box and Muller's transform. */
PT_PORTABLE float pt_random_normal(uint64_t key, uint64_t index)
{
    uint64_t bits = pt_random_at(key, index);
    float radius = sqrtf(-2 * logf(((float)(uint32_t)(bits >> 32) + 1) * 0x1p-32f));
    return radius * cosf((float)(uint32_t)bits * (6.2831853f * 0x1p-32f));
}

/* pt_random_32() before its last step, which leaves the high half as it is. */
PT_PORTABLE uint32_t pt_random_32_unfinished(uint64_t key, uint32_t index)
{
    uint32_t x = (index ^ (uint32_t)key) * 0x9e3779b1u;
    x = ((x ^ x >> 16) + (uint32_t)(key >> 32)) * 0x85ebca6bu;
    return (x ^ x >> 13) * 0xc2b2ae35u;
}

/* 32 random bits from 32-bit arithmetic alone, which vectorises everywhere. */
PT_PORTABLE uint32_t pt_random_32(uint64_t key, uint32_t index)
{
    uint32_t x = pt_random_32_unfinished(key, index);
    return x ^ x >> 16;
}
