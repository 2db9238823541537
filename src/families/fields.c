#include "families/fields.h"

#include <math.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"

json_t *pt_field_of(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

bool pt_field_is_truthy(const json_t *value)
{
    return json_is_true(value) || json_number_value(value) != 0 || json_object_size(value) ||
           json_array_size(value) || json_string_length(value);
}

bool pt_field_is_on(const pt_conversion *c, const char *name)
{
    return pt_field_is_truthy(pt_field_of(c->root, name));
}

const char *pt_field_text(pt_arena *arena, const json_t *value)
{
    if (pt_json_odd_number(value))
        return pt_arena_printf(arena, "%s", pt_json_odd_number(value));
    if (json_is_string(value))
        return pt_arena_printf(arena, "%s", json_string_value(value));
    if (json_is_number(value))
        return pt_arena_printf(arena, "%s", pt_text_exact(json_number_value(value)).text);
    char text[120] = "null";
    size_t bytes = value ? json_dumpb(value, text, sizeof text, JSON_ENCODE_ANY) : strlen(text);
    return bytes > sizeof text ? "set" : pt_arena_printf(arena, "%.*s", (int)bytes, text);
}

void pt_field_refuse(pt_conversion *c, const char *name, const json_t *value)
{
    c->refuse(c,
              pt_arena_printf(c->arena, "%s is %s, which ptrain does not implement", name,
                              pt_field_text(c->arena, value)),
              "Start from a model without it.");
}

double pt_field_whole(pt_conversion *c, const char *name, const json_t *value, double least)
{
    double number = json_number_value(value);
    if (json_is_number(value) && number >= least && number == floor(number))
        return number;
    pt_field_refuse(c, name, value);
    return least;
}

void pt_field_mark_period(pt_conversion *c, const char *name, char *marks)
{
    double period = pt_field_whole(c, name, pt_field_of(c->root, name), 1);
    for (int i = 0; i < c->n_layers; i++)
        marks[i] = fmod(i + 1, period) == 0 ? '1' : '0';
}

void pt_field_set(pt_conversion *c, const char *name, json_t *value)
{
    json_object_set_new(c->root, name, value);
}

void pt_field_set_whole(pt_conversion *c, const char *name, double number)
{
    pt_field_set(c, name, json_integer((json_int_t)number));
}

json_t *pt_field_rope(const json_t *root)
{
    json_t *scaling = pt_field_of(root, "rope_scaling");
    return pt_field_is_truthy(scaling) ? scaling : pt_field_of(root, "rope_parameters");
}

const char *pt_field_rope_type(pt_arena *arena, const json_t *rope)
{
    const json_t *type = pt_field_of(rope, pt_field_of(rope, "rope_type") ? "rope_type" : "type");
    return type ? pt_field_text(arena, type) : "default";
}
