/* JSON that Python wrote, or that someone has edited and saved again. */
#pragma once

#include <jansson.h>

/* json_loadb(), for UTF-8 or UTF-16 with a byte-order mark too. Python also writes NaN, Infinity
 * and whole numbers of any size. Each that Jansson cannot hold becomes a marked string. */
json_t *pt_json_parse(const void *text, size_t bytes, size_t flags, json_error_t *fault);

/* The number as it was written, if `value` is such a string; otherwise NULL. */
const char *pt_json_odd_number(const json_t *value);

/* Turns those strings back into numbers, in text that Jansson dumped. */
void pt_json_restore_numbers(char *text);
