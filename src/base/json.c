#include "base/json.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/arena.h"

/* U+FDD0, which Unicode keeps out of every text for a program's own use. */
#define MARK "\xef\xb7\x90"

/* JSON's escapes are UTF-16 already, so no converter is needed. */
static const char *escape_utf16(pt_arena *arena, const uint8_t *text, size_t *bytes)
{
    enum { ESCAPE_BYTES = 6 };
    char *ascii = PT_NEW(arena, char, *bytes / 2 * ESCAPE_BYTES), *end = ascii;
    int high = text[0] == 0xff;
    for (size_t at = 2; at + 1 < *bytes; at += 2) {
        int unit = text[at + high] << 8 | text[at + !high];
        end += snprintf(end, ESCAPE_BYTES + 1, unit < 0x80 ? "%c" : "\\u%04x", unit);
    }
    *bytes = (size_t)(end - ascii);
    return ascii;
}

static bool is_odd_number(const char *word, size_t bytes, size_t flags)
{
    static const char *const names[] = {"NaN", "Infinity", "-Infinity", NULL};
    for (const char *const *name = names; *name; name++)
        if (strlen(*name) == bytes && memcmp(word, *name, bytes) == 0)
            return true;
    json_error_t fault;
    json_t *value = json_loadb(word, bytes, flags | JSON_DECODE_ANY, &fault);
    json_decref(value);
    return !value && json_error_code(&fault) == json_error_numeric_overflow &&
           (size_t)fault.position == bytes;
}

/* The length of the string, word or single mark at the start of `text`. */
static size_t token_bytes(const char *text, size_t bytes)
{
    size_t end = 0;
    if (*text == '"') {
        for (end = 1; end < bytes && text[end] != '"';)
            end += text[end] == '\\' ? 2 : 1;
        return end < bytes ? end + 1 : bytes;
    }
    while (end < bytes && text[end] &&
           (isalnum((unsigned char)text[end]) || strchr("+-.", text[end])))
        end++;
    return end ? end : 1;
}

static const char *quote_odd_numbers(pt_arena *arena, const char *text, size_t *bytes, size_t flags)
{
    /* The shortest, NaN, grows from 3 bytes to 8. */
    char *quoted = PT_NEW(arena, char, 3 * *bytes + 1), *end = quoted;
    for (size_t at = 0, length; at < *bytes; at += length) {
        length = token_bytes(text + at, *bytes - at);
        bool is_odd = length > 1 && text[at] != '"' && is_odd_number(text + at, length, flags);
        end = mempcpy(stpcpy(end, is_odd ? "\"" MARK : ""), text + at, length);
        end = stpcpy(end, is_odd ? "\"" : "");
    }
    *bytes = (size_t)(end - quoted);
    return quoted;
}

json_t *pt_json_parse(const void *text, size_t bytes, size_t flags, json_error_t *fault)
{
    pt_arena arena = {0};
    if (bytes >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0)) {
        text = escape_utf16(&arena, text, &bytes);
    } else if (bytes >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0) {
        text = (const char *)text + 3;
        bytes -= 3;
    }
    /* Most files need no second look, and a tokenizer's is large. */
    json_t *root = json_loadb(text, bytes, flags, fault);
    if (!root) {
        text = quote_odd_numbers(&arena, text, &bytes, flags);
        root = json_loadb(text, bytes, flags, fault);
    }
    pt_arena_free(&arena);
    return root;
}

const char *pt_json_odd_number(const json_t *value)
{
    const char *text = json_string_value(value);
    return text && strncmp(text, MARK, strlen(MARK)) == 0 ? text + strlen(MARK) : NULL;
}

void pt_json_restore_numbers(char *text)
{
    char *to = text;
    for (size_t left = strlen(text), length; left > 0; text += length, left -= length) {
        length = token_bytes(text, left);
        size_t before = strncmp(text, "\"" MARK, strlen(MARK) + 1) == 0 ? strlen(MARK) + 1 : 0;
        size_t kept = before ? length - before - 1 : length;
        to = (char *)memmove(to, text + before, kept) + kept;
    }
    *to = '\0';
}
