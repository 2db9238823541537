#include "base/arena.h"

#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One heap block an allocation, so that AddressSanitizer sees every overrun. */
typedef struct pt_arena_block {
    struct pt_arena_block *next;
    max_align_t data[];
} block;

void *pt_arena_alloc(pt_arena *arena, size_t count, size_t item_bytes)
{
    size_t bytes;
    block *fresh = NULL;
    if (!__builtin_mul_overflow(count, item_bytes, &bytes) && bytes < PTRDIFF_MAX / 2)
        fresh = calloc(1, sizeof(block) + bytes);
    if (!fresh) {
        fprintf(stderr, "ptrain: out of host memory for %zu items of %zu bytes\n", count,
                item_bytes);
        _Exit(PT_ERR_RUN);
    }
    fresh->next = arena->blocks;
    arena->blocks = fresh;
    return fresh->data;
}

void *pt_arena_grow(pt_arena *arena, void *items, size_t count, size_t item_bytes)
{
    /* Capacities are powers of two, so the count alone tells when the array is full. */
    if (count & (count - 1))
        return items;
    void *larger = pt_arena_alloc(arena, count ? 2 * count : 1, item_bytes);
    return count ? memcpy(larger, items, count * item_bytes) : larger;
}

char *pt_arena_vprintf(pt_arena *arena, const char *format, va_list args)
{
    va_list again;
    va_copy(again, args);
    assert(format);
    size_t bytes = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    char *text = pt_arena_alloc(arena, bytes, 1);
    vsnprintf(text, bytes, format, again);
    va_end(again);
    return text;
}

char *pt_arena_printf(pt_arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = pt_arena_vprintf(arena, format, args);
    va_end(args);
    return text;
}

void pt_arena_free(pt_arena *arena)
{
    while (arena->blocks) {
        block *next = arena->blocks->next;
        free(arena->blocks);
        arena->blocks = next;
    }
}
