#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/count.h"

pt_short_text pt_text_bytes(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    int unit = 0;
    for (; bytes >= 1024 && unit + 1 < PT_LENGTH(units); unit++)
        bytes /= 1024;
    pt_short_text out;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit > 0, bytes, units[unit]);
    return out;
}

pt_short_text pt_text_count(int64_t count)
{
    char digits[24];
    int n_digits = snprintf(digits, sizeof digits, "%" PRId64, count);
    pt_short_text out = {{0}};
    for (int i = 0, at = 0; i < n_digits; i++) {
        if (i > (count < 0) && (n_digits - i) % 3 == 0)
            out.text[at++] = ',';
        out.text[at++] = digits[i];
    }
    return out;
}

pt_short_text pt_text_exact(double value)
{
    pt_short_text out;
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(out.text, sizeof out.text, "%.*g", digits, value);
        if (strtod(out.text, NULL) == value)
            break;
    }
    return out;
}

int pt_text_character(const char *text, uint32_t *code)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *at = (const unsigned char *)text;
    int bytes = *at < 0x80 ? 1 : *at < 0xc0 ? 0 : *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : 4;
    *code = bytes > 1 ? *at & (0xff >> bytes) : *at;
    for (int i = 1; i < bytes; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (at[i] & 0x3f);
    }
    bool is_surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code < least[bytes] || *code > 0x10ffff || is_surrogate ? 0 : bytes;
}

static bool is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

/* A no-break space, a space of no width, or a byte-order mark. */
static bool is_blank(uint32_t code)
{
    return code == 0xa0 || code == 0x200b || code == 0xfeff;
}

char *pt_text_visible(pt_arena *arena, const char *text)
{
    enum { ESCAPE_BYTES = 4 };
    char *shown = PT_NEW(arena, char, ESCAPE_BYTES *strlen(text) + 1), *end = shown;
    while (*text) {
        uint32_t code;
        int bytes = pt_text_character(text, &code);
        if (bytes && !is_control(code) && !is_blank(code)) {
            end = mempcpy(end, text, (size_t)bytes);
            text += bytes;
        } else {
            end += snprintf(end, ESCAPE_BYTES + 1, "\\x%02x", (unsigned char)*text++);
        }
    }
    return shown;
}

const char *pt_text_escape(pt_arena *arena, const char *text, const char *special)
{
    char *escaped = PT_NEW(arena, char, 3 * strlen(text) + 1), *end = escaped;
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
        bool is_plain = *byte >= ' ' && *byte <= '~' && *byte != '%' && !strchr(special, *byte);
        end += snprintf(end, 4, is_plain ? "%c" : "%%%02X", *byte);
    }
    return escaped;
}

const char *pt_text_unescape(pt_arena *arena, const char *text)
{
    char *plain = PT_NEW(arena, char, strlen(text) + 1);
    for (char *to = plain; *text; to++) {
        *to = *text++;
        if (*to != '%')
            continue;
        if (!isxdigit((unsigned char)text[0]) || !isxdigit((unsigned char)text[1]))
            return NULL;
        *to = (char)strtol((char[]){text[0], text[1], '\0'}, NULL, 16);
        text += 2;
    }
    return plain;
}
