/* Host bookkeeping memory that is freed all at once. Tensors live in device memory instead. */
#pragma once

#include <stdarg.h>
#include <stddef.h>

#include "base/portable.h"
#include "base/status.h"

/* Starts as {0}. Not thread-safe. If the host cannot supply the memory, the process ends with a
 * message and PT_ERR_RUN, so check a size that comes from a file before asking for it. */
typedef struct {
    struct pt_arena_block *blocks;
} pt_arena;

/* Zeroed, and aligned for any type. */
void *pt_arena_alloc(pt_arena *arena, size_t count, size_t item_bytes)
    __attribute__((returns_nonnull));
#define PT_NEW(arena, type, count) ((type *)pt_arena_alloc(arena, count, sizeof(type)))

/* Makes room for one more item in an array that has only ever grown through this function. */
void *pt_arena_grow(pt_arena *arena, void *items, size_t count, size_t item_bytes)
    __attribute__((returns_nonnull));

/* Appends a zeroed item and yields its address. Earlier items may move. */
// NOLINTBEGIN(bugprone-sizeof-expression): the items may be pointers.
#define PT_PUSH(arena, items, count)                                                               \
    ((items) = pt_arena_grow(arena, items, count, sizeof *(items)), &(items)[(count)++])
// NOLINTEND(bugprone-sizeof-expression)

PT_PRINTF(2) char *pt_arena_printf(pt_arena *arena, const char *format, ...);
char *pt_arena_vprintf(pt_arena *arena, const char *format, va_list args);

void pt_arena_free(pt_arena *arena);
