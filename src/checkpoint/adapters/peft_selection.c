#include "checkpoint/adapters/peft_selection.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "families/fields.h"

static void refuse(pt_peft_selection *s, const char *field, const char *reason)
{
    pt_error err;
    pt_fault_note(&s->fault, pt_fail(&err, PT_ERR_INPUT, "%s %s", field, reason), &err);
}

/* Whether the expression matches the whole path. A limit stops one that backtracks without end. */
static bool matches(pt_peft_selection *s, const char *field, const char *expression,
                    const char *path)
{
    enum { MOST_STEPS = 1000000 };
    if (s->fault.status != PT_OK)
        return false;
    int result;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)expression, PCRE2_ZERO_TERMINATED,
                      PCRE2_ANCHORED | PCRE2_ENDANCHORED, &result, &(PCRE2_SIZE){0}, NULL);
    bool is_answered = false;
    if (code) {
        pcre2_match_data *data = pcre2_match_data_create(1, NULL);
        pcre2_match_context *limits = pcre2_match_context_create(NULL);
        pcre2_set_match_limit(limits, MOST_STEPS);
        result = pcre2_match(code, (PCRE2_SPTR)path, PCRE2_ZERO_TERMINATED, 0, 0, data, limits);
        is_answered = result >= PCRE2_ERROR_NOMATCH;
        pcre2_match_context_free(limits);
        pcre2_match_data_free(data);
        pcre2_code_free(code);
    }
    if (is_answered)
        return result != PCRE2_ERROR_NOMATCH;
    PCRE2_UCHAR cause[128];
    pcre2_get_error_message(result, cause, sizeof cause);
    refuse(s, field,
           pt_arena_printf(s->arena, "has a regular expression that cannot be used (%s): %s",
                           (const char *)cause, expression));
    return false;
}

/* A field that holds one value stands for a list of it. */
static size_t count_items(const json_t *value)
{
    return json_is_array(value) ? json_array_size(value) : value != NULL;
}

static const json_t *item_at(const json_t *value, size_t index)
{
    return json_is_array(value) ? json_array_get(value, index) : value;
}

static const char *name_at(pt_peft_selection *s, const char *field, size_t index)
{
    const char *name = json_string_value(item_at(pt_field_of(s->config, field), index));
    if (!name)
        refuse(s, field, "must be a text or a list of texts");
    return name ? name : "";
}

typedef enum { UNNAMED, NAMED_BY_ITS_END, NAMED_WHOLE } naming;

/* A text is a regular expression. A list has whole paths, and ends of paths. */
static naming find_in(pt_peft_selection *s, const char *field, const char *path)
{
    const json_t *value = pt_field_of(s->config, field);
    if (json_is_string(value))
        return matches(s, field, json_string_value(value), path) ? NAMED_WHOLE : UNNAMED;
    naming found = UNNAMED;
    for (size_t i = 0; i < count_items(value); i++) {
        const char *name = name_at(s, field, i);
        if (strcmp(name, path) == 0)
            return NAMED_WHOLE;
        if (pt_file_has_suffix(path, name) && path[strlen(path) - strlen(name) - 1] == '.')
            found = NAMED_BY_ITS_END;
    }
    return found;
}

/* Whether layers_pattern, if there is one, names the list that holds the module's layer. */
static bool is_in_named_list(pt_peft_selection *s, const char *path)
{
    const json_t *patterns = pt_field_of(s->config, "layers_pattern");
    bool found = !pt_field_is_truthy(patterns);
    for (size_t i = 0; i < count_items(patterns) && !found; i++)
        found = matches(
            s, "layers_pattern",
            pt_arena_printf(s->arena, "(.*\\.)?(%s)\\.\\d+\\..*", name_at(s, "layers_pattern", i)),
            path);
    return found;
}

static bool is_in_chosen_layer(pt_peft_selection *s, const char *path)
{
    const json_t *layers = pt_field_of(s->config, "layers_to_transform");
    if (!count_items(layers))
        return true;
    const char *digits = strpbrk(path, "0123456789");
    bool found = false;
    for (size_t i = 0; i < count_items(layers); i++) {
        if (!json_is_number(item_at(layers, i)))
            refuse(s, "layers_to_transform", "must be a number or a list of numbers");
        found |=
            digits && json_number_value(item_at(layers, i)) == (double)strtol(digits, NULL, 10);
    }
    return found && is_in_named_list(s, path);
}

bool pt_peft_selects_module(pt_peft_selection *s, const char *path, bool is_head)
{
    if (find_in(s, "exclude_modules", path))
        return false;
    const char *text = json_string_value(pt_field_of(s->config, "target_modules"));
    if (text && strcasecmp(text, "all-linear") == 0)
        return !is_head;
    naming found = find_in(s, "target_modules", path);
    return found == NAMED_WHOLE || (found && is_in_chosen_layer(s, path));
}

bool pt_peft_selects_parameter(pt_peft_selection *s, const char *path)
{
    return find_in(s, "target_parameters", path) != UNNAMED;
}

double pt_peft_pattern_value(pt_peft_selection *s, const char *field, const char *path,
                             double otherwise)
{
    json_t *patterns = pt_field_of(s->config, field), *value;
    if (pt_field_is_truthy(patterns) && !json_is_object(patterns))
        refuse(s, field, "must map names to numbers");
    pt_arena arena = {0};
    const char *key;
    json_object_foreach (patterns, key, value) {
        if (matches(s, field, pt_arena_printf(&arena, "(.*\\.)?(%s)", key), path)) {
            otherwise = json_number_value(value);
            break;
        }
    }
    pt_arena_free(&arena);
    return otherwise;
}
