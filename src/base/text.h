/* Numbers as text. Results are returned by value, to be used within the calling expression. */
#pragma once

#include <stdint.h>

typedef struct {
    char text[32];
} pt_short_text;

/* "1.5 GiB" */
pt_short_text pt_text_bytes(double bytes);

/* "124,439,808" */
pt_short_text pt_text_count(int64_t count);

/* The fewest digits that read back as the same double. */
pt_short_text pt_text_exact(double value);
