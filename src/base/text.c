#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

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
