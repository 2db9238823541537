#include "config/schema/json_schema.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "config/bridge/keys.h"
#include "config/yaml/scalar.h"
#include "config/yaml/tree.h"

/* What any key may hold: null, a reference, or a Python object of a saved file. */
#define ANYWHERE "#/definitions/anywhere"
static const char skeleton[] =
    "{\"$schema\": \"http://json-schema.org/draft-07/schema#\", \"title\": \"ptrain\","
    " \"definitions\": {\"anywhere\": {\"anyOf\": [{\"type\": \"null\"},"
    "  {\"type\": \"string\", \"pattern\": \"\\\\$\\\\{\"},"
    "  {\"type\": \"object\", \"required\": [\"_target_\"]}]}}}";

json_t *pt_json_choices(const pt_key *row)
{
    json_t *list = row->choices ? json_array() : NULL;
    for (int i = 0; list && i < PT_MAX_CHOICES; i++)
        if (row->choices[i])
            json_array_append_new(list, json_string(row->choices[i]));
    return list;
}

static json_t *number_json(double number)
{
    bool is_whole = number == floor(number) && fabs(number) <= 0x1p53;
    return is_whole ? json_integer((json_int_t)number) : json_real(number);
}

json_t *pt_json_default(const pt_key *row)
{
    double number;
    if (!row->fallback)
        return json_null();
    if (strcmp(row->fallback, "true") == 0 || strcmp(row->fallback, "false") == 0)
        return json_boolean(*row->fallback == 't');
    bool is_number = pt_scalar_number(row->fallback, &number) && isfinite(number);
    return is_number ? number_json(number) : json_string(row->fallback);
}

static json_t *text_like(const char *pattern)
{
    return json_pack("{ss ss}", "type", "string", "pattern", pattern);
}

/* Matches any of `names`, in any letter case and after any Python module, or the pattern `more`. */
static json_t *spelt_like(pt_arena *arena, const json_t *names, const char *more)
{
    const char *pattern = more;
    for (size_t i = 0; i < json_array_size(names); i++) {
        pattern = pt_arena_printf(arena, "%s%s", pattern, *pattern ? "|" : "");
        for (const char *at = json_string_value(json_array_get(names, i)); *at; at++)
            pattern = isalpha(*at)
                          ? pt_arena_printf(arena, "%s[%c%c]", pattern, tolower(*at), toupper(*at))
                      : isdigit(*at) ? pt_arena_printf(arena, "%s%c", pattern, *at)
                                     : pt_arena_printf(arena, "%s[-_]", pattern);
    }
    return text_like(pt_arena_printf(arena, "(^|\\.)(%s)$", pattern));
}

static json_t *number_in(const char *range, const char *type)
{
    char *end;
    double low = strtod(range + 1, &end), high = strtod(end + 1, &end);
    return json_pack("{ss so* so*}", "type", type, *range == '[' ? "minimum" : "exclusiveMinimum",
                     isfinite(low) ? number_json(low) : NULL,
                     *end == ']' ? "maximum" : "exclusiveMaximum",
                     isfinite(high) ? number_json(high) : NULL);
}

static json_t *choice_forms(pt_arena *arena, const pt_key *row)
{
    json_t *names = pt_json_choices(row);
    const char *first = json_string_value(json_array_get(names, 0));
    json_t *forms = json_pack(
        "[{so} o]", "enum", names,
        spelt_like(arena, names, strcmp(first, "fp32") == 0 ? "b?float.*|half|uint8" : ""));
    if (strcmp(first, "false") == 0)
        json_array_append_new(forms, json_pack("{sb}", "const", false));
    if (strcmp(first, "SIGTERM") == 0)
        json_array_append_new(forms, json_pack("{ss}", "type", "integer"));
    return forms;
}

/* The key decides a value's type, and YAML's versions disagree on 1e5 and yes: so texts pass too.
 */
static json_t *forms_of(pt_arena *arena, const pt_key *row)
{
    switch (row->type) {
    case PT_FLAG:
        return json_pack("[{ss} {sisiss} o]", "type", "boolean", "minimum", 0, "maximum", 1, "type",
                         "integer",
                         text_like("^([Tt]rue|[Ff]alse|[Yy]es|[Nn]o|[Oo]n|[Oo]ff|[A-Z]+|0|1)$"));
    case PT_WHOLE:
    case PT_REAL:
        return json_pack("[oo]",
                         number_in(row->range, row->type == PT_WHOLE ? "integer" : "number"),
                         text_like("^[-+]?([0-9.][-+0-9._eE]*|inf)$"));
    case PT_CHOICE: return choice_forms(arena, row);
    case PT_CHOICES:
        return json_pack("[{ss s{so}} {so} {ss}]", "type", "array", "items", "anyOf",
                         choice_forms(arena, row), "enum", pt_json_choices(row), "type", "string");
    case PT_TEXT: return json_pack("[{s[ss]}]", "type", "string", "number");
    case PT_NAMES: return json_pack("[{ss}]", "type", "array");
    case PT_SECTION: return json_pack("[{s[ss]}]", "type", "array", "object");
    default: return json_pack("[{s[sss]}]", "type", "string", "number", "array");
    }
}

static json_t *key_schema(pt_arena *arena, const pt_known_key *key)
{
    if (key->class != PT_HONOURED)
        return json_pack("{ss sb}", "description",
                         key->class == PT_UNSUPPORTED ? "Unsupported: refused unless neutral."
                                                      : "Accepted, and changes no result.",
                         "doNotSuggest", true);
    const pt_key *row = pt_schema_find(key->name);
    json_t *forms = forms_of(arena, row);
    json_array_append_new(forms, json_pack("{ss}", "$ref", ANYWHERE));
    return json_pack("{ss so* so}", "description", row->help, "default",
                     row->fallback ? pt_json_default(row) : NULL, "anyOf", forms);
}

/* Names that start with _ are those of saved files. */
static json_t *new_section(void)
{
    return json_pack("{s[ss] s{} s{s{}} sb}", "type", "object", "null", "properties",
                     "patternProperties", "^_|^(env_vars|(model\\.)?transformer)\\.",
                     "additionalProperties", false);
}

static json_t *members_of(json_t *section)
{
    return json_object_get(section, "properties");
}

static void offer_recipes(pt_arena *arena, json_t *sections)
{
    json_t *names = json_array();
    for (int i = 0; pt_recipe_name(i); i++)
        json_array_append_new(names, json_string(pt_recipe_name(i)));
    json_object_set_new(sections, "mixed_precision",
                        json_pack("{s[O {so} o o]}", "anyOf",
                                  json_object_get(sections, "mixed_precision"), "enum", names,
                                  spelt_like(arena, names, ""), text_like("\\$\\{")));
}

json_t *pt_json_schema(pt_arena *arena)
{
    json_t *root = json_loads(skeleton, 0, NULL);
    json_object_update_new(root, new_section());
    json_object_set_new(json_object_get(root, "patternProperties"), "^" PT_ANCHORS_PREFIX,
                        json_object());
    int count;
    const pt_known_key *keys = pt_schema_known_keys(arena, &count);
    for (int i = 0; i < count; i++) {
        json_t *members = members_of(root);
        char *name = pt_arena_printf(arena, "%s", keys[i].name);
        if (strchr(name, '.')) /* A file may also write it with its dots. */
            json_object_set_new(members, name, json_pack("{sb}", "doNotSuggest", true));
        while (strchr(name, '.')) {
            const char *section = strsep(&name, ".");
            if (!members_of(json_object_get(members, section)))
                json_object_set_new(members, section, new_section());
            members = members_of(json_object_get(members, section));
        }
        if (!json_object_get(members, name))
            json_object_set_new(members, name, key_schema(arena, &keys[i]));
    }
    offer_recipes(arena, members_of(root));
    json_object_set_new(members_of(json_object_get(members_of(root), "model")), "transformer",
                        json_pack("{ss}", "$ref", "#/properties/model"));
    return root;
}
