/* Numbers and other people's words as text. A short text is returned by value, to be used within
 * the calling expression. */
#pragma once

#include <stdint.h>

#include "base/arena.h"

typedef struct {
    char text[32];
} pt_short_text;

/* "1.5 GiB" */
pt_short_text pt_text_bytes(double bytes);

/* "124,439,808" */
pt_short_text pt_text_count(int64_t count);

/* The fewest digits that read back as the same double. */
pt_short_text pt_text_exact(double value);

/* The bytes of the UTF-8 character that starts `text`, or 0 if none does. */
int pt_text_character(const char *text, uint32_t *code);

/* One line that a terminal only shows: control characters, those that reorder or break a line,
 * those that pass for a space or for nothing, and bytes that are not UTF-8 become \xNN. */
char *pt_text_visible(pt_arena *arena, const char *text);

/* Writes %XX for each byte of `special`, each % and each byte that is not printable ASCII. */
const char *pt_text_escape(pt_arena *arena, const char *text, const char *special);

/* Undoes pt_text_escape(). Returns NULL if a % lacks its digits. */
const char *pt_text_unescape(pt_arena *arena, const char *text);
