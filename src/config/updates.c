#include "config/updates.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "config/yaml/scalar.h"

enum { ITEM_BYTES = sizeof ", 9000000000000000-9000000000000000" };

static bool parse_update(const char *text, double *number)
{
    return pt_scalar_number(text, number) && *number >= 1 && *number <= 9e15 &&
           *number == floor(*number) && !pt_scalar_may_be_thousands(text);
}

bool pt_updates_spell(const char **text, pt_arena *arena, const pt_node *node)
{
    const pt_node *items = node->kind == PT_LIST ? node->items : node;
    int count = node->kind == PT_LIST ? node->count : 1;
    char *start = PT_NEW(arena, char, (size_t)count *ITEM_BYTES + 1), *end = start;
    for (int i = 0; i < count; i++) {
        if (items[i].kind != PT_SCALAR)
            return false;
        char *rest = pt_arena_printf(arena, "%s", items[i].text);
        const char *from = strsep(&rest, "-");
        double first, last;
        if (!parse_update(from, &first) || !parse_update(rest ? rest : from, &last) || last < first)
            return false;
        end += snprintf(end, ITEM_BYTES, first == last ? "%s%.0f" : "%s%.0f-%.0f", i ? ", " : "",
                        first, last);
    }
    *text = count ? start : NULL;
    return true;
}

bool pt_updates_have(const char *text, int64_t update)
{
    while (text) {
        char *end;
        int64_t first = strtoll(text, &end, 10);
        int64_t last = *end == '-' ? strtoll(end + 1, &end, 10) : first;
        if (first <= update && update <= last)
            return true;
        text = *end ? end + 1 : NULL;
    }
    return false;
}

/* The product 1.1 x 10 is a little over 11 in binary, and must not become 12. */
double pt_updates_in_epochs(double n_epochs, double updates_per_epoch)
{
    return ceil(n_epochs * updates_per_epoch * (1 - 0x1p-50));
}
