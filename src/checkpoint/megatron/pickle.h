/* Reads a Python pickle as inert data. A global stays a name, and a call stays a record of its
 * arguments, so nothing in the file is ever run. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"

enum { PT_PICKLE_MOST_BYTES = 1 << 30, PT_PICKLE_MOST_VALUES = 1 << 26 };

typedef enum {
    PT_PY_NONE,
    PT_PY_NUMBER,
    PT_PY_TEXT,   /* A string or bytes, with no NUL after it. */
    PT_PY_GLOBAL, /* The name of a class or function, as text and without its module. */
    PT_PY_LIST,   /* Also a tuple, a set or a persistent id. */
    PT_PY_DICT,   /* Keys and values take turns. */
    PT_PY_OBJECT, /* Its items are those of pt_py_part. */
} pt_py_kind;

typedef enum { PT_PY_CLASS, PT_PY_ARGUMENTS, PT_PY_STATE, PT_PY_CONTENT, PT_PY_PARTS } pt_py_part;

/* Values may be shared and may form cycles, so no caller walks them recursively. */
typedef struct pt_py {
    pt_py_kind kind;
    int count;
    union {
        double number;
        const char *text;
        struct pt_py **items;
    };
} pt_py;

/* Reads protocols 2 to 5. The result lives in `arena`, and borrows `data`. */
pt_status pt_pickle_read(const pt_py **out, pt_arena *arena, const uint8_t *data, int64_t bytes,
                         pt_error *err);

/* These take NULL or a value of the wrong kind too, and then return NULL, false or -1. */
const pt_py *pt_py_item(const pt_py *list, int64_t index);
const pt_py *pt_py_part_of(const pt_py *object, pt_py_part part);
const pt_py *pt_py_field(const pt_py *dict_or_object, const char *key);
bool pt_py_is(const pt_py *text_or_global, const char *text);
int64_t pt_py_count(const pt_py *value); /* A whole number from 0 to 2⁵³. */

/* Copies a short string that has no NUL in it. */
const char *pt_py_text(pt_arena *arena, const pt_py *value);

/* Reads a tuple or a torch.Size of at most `most` counts. Returns their number, or -1. */
int pt_py_counts(int64_t *out, int most, const pt_py *tuple);
