#include "config/schema/fields.h"

#include <string.h>

_Static_assert(sizeof(pt_curve) == sizeof(int), "choices are stored as int");

typedef union {
    bool flag;
    int small;
    int64_t large;
    float single;
    double real;
    const char *text;
} field;

bool pt_key_is_text(const pt_key *key)
{
    return key->type == PT_TEXT || key->type == PT_NAMES || key->type == PT_TREE ||
           key->type == PT_SOURCE || key->type == PT_SOURCES || key->type == PT_UPDATES;
}

static field field_of(const pt_key *key, const pt_value *value)
{
    if (pt_key_is_text(key))
        return (field){.text = value->text};
    if (key->type == PT_FLAG)
        return (field){.flag = value->number != 0};
    if (key->type == PT_REAL)
        return key->bytes == sizeof(float) ? (field){.single = (float)value->number}
                                           : (field){.real = value->number};
    return key->bytes == sizeof(int) ? (field){.small = (int)value->number}
                                     : (field){.large = (int64_t)value->number};
}

static double number_in(const pt_key *key, field held)
{
    if (key->type == PT_FLAG)
        return held.flag;
    if (key->type == PT_REAL)
        return key->bytes == sizeof(float) ? held.single : held.real;
    return key->bytes == sizeof(int) ? held.small : (double)held.large;
}

pt_config *pt_fields_fill(pt_arena *arena, const pt_value *values)
{
    pt_config *config = PT_NEW(arena, pt_config, 1);
    config->values = values;
    for (int i = 0; i < pt_schema_count; i++) {
        if (pt_schema[i].offset == PT_NO_FIELD)
            continue;
        field held = field_of(&pt_schema[i], &values[i]);
        memcpy((char *)config + pt_schema[i].offset, &held, pt_schema[i].bytes);
    }
    const double *weights = values[pt_schema_find("dataset.split") - pt_schema].numbers;
    for (int i = 0; i < PT_SPLIT_COUNT; i++)
        config->dataset.split[i] =
            weights[i] / (weights[PT_TRAIN] + weights[PT_VALID] + weights[PT_TEST]);
    return config;
}

pt_value pt_fields_read(const pt_config *config, const pt_key *key)
{
    pt_value value = config->values[key - pt_schema];
    if (key->offset == PT_NO_FIELD)
        return value;
    field held = {.large = 0};
    memcpy(&held, (const char *)config + key->offset, key->bytes);
    if (pt_key_is_text(key))
        return (pt_value){.set = held.text != NULL, .text = held.text};
    double number = number_in(key, held);
    return number == number_in(key, field_of(key, &value))
               ? value
               : (pt_value){.set = true, .number = number};
}
