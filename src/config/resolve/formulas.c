#include "config/resolve/formulas.h"

#include <string.h>

/* Replaces a key's value, and warns if that changes what the user wrote. Without a `cause`, the new
 * value only restates the same setting, so there is no warning. */
static void replace(pt_settings *s, const char *key, pt_value fresh, const char *cause)
{
    pt_value *value = pt_settings_at(s, key);
    const char *before = pt_settings_show(s, key, value), *after = pt_settings_show(s, key, &fresh);
    if (cause && value->written && !value->in_doubt && !fresh.in_doubt &&
        strcmp(before, after) != 0)
        pt_settings_report(
            s, "overwritten", pt_schema_find(cause) ? FORMAT("%s %s", key, cause) : key, NULL,
            FORMAT("%s is written as %s, but %s makes it %s", key, before, cause, after),
            FORMAT("Remove %s, or make the two agree.", key));
    if (!fresh.written)
        fresh.written = value->written;
    fresh.is_cleared |= value->is_cleared;
    *value = fresh;
}

void pt_assign(pt_settings *s, const char *key, double number, const char *cause)
{
    replace(s, key, (pt_value){.set = true, .in_doubt = s->read_doubt, .number = number}, cause);
}

void pt_assign_default(pt_settings *s, const char *key, double number)
{
    const pt_value *value = pt_settings_at(s, key);
    if (!value->set && !value->in_doubt)
        pt_assign(s, key, number, NULL);
}

void pt_assign_copy(pt_settings *s, const char *key, const char *winner)
{
    const pt_value *value = pt_settings_at(s, winner);
    if (value->set || value->in_doubt)
        replace(s, key, *value, winner);
}

void pt_assign_if_on(pt_settings *s, const char *key, const char *other)
{
    const pt_value *value = pt_settings_at(s, other);
    if (value->number != 0 || value->in_doubt)
        pt_assign_copy(s, key, other);
}

void pt_require(pt_settings *s, const char *key)
{
    pt_value *value = pt_settings_at(s, key);
    if (value->set || value->in_doubt)
        return;
    value->in_doubt = true;
    pt_settings_report(s, "missing-key", key, pt_settings_leaf(s, key),
                       FORMAT("%s is not set", key),
                       FORMAT("Set %s. %s", key, pt_schema_find(key)->help));
}
