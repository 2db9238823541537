/* Reads, shows and reports on single values. */
#include "config/settings.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/blend.h"
#include "config/updates.h"
#include "config/yaml/scalar.h"

pt_value *pt_settings_at(const pt_settings *s, const char *key)
{
    const pt_key *row = pt_schema_find(key);
    assert(row);
    return &s->values[row - pt_schema];
}

bool pt_settings_may_be_set(const pt_settings *s, const char *key)
{
    return pt_settings_at(s, key)->set || pt_settings_at(s, key)->in_doubt;
}

const pt_value *pt_settings_read(pt_settings *s, const char *key)
{
    const pt_value *value = pt_settings_at(s, key);
    s->read_doubt |= value->in_doubt;
    return value;
}

bool pt_range_holds(const char *range, double number)
{
    char *end;
    double low = strtod(range + 1, &end), high = strtod(end + 1, &end);
    return (*range == '[' ? number >= low : number > low) &&
           (*end == ']' ? number <= high : number < high);
}

static bool parse_number(const char *text, const char *range, double *number)
{
    return pt_scalar_number(text, number) && pt_range_holds(range, *number);
}

static const char *parse_choice(pt_arena *arena, const pt_key *key, const char *text,
                                pt_value *value)
{
    const char *offer = NULL;
    for (int i = 0; i < PT_MAX_CHOICES; i++) {
        if (!key->choices[i])
            continue;
        value->number = i;
        if (pt_scalar_same_name(text, key->choices[i]))
            return NULL;
        offer = offer ? pt_arena_printf(arena, "%s, %s", offer, key->choices[i])
                      : pt_arena_printf(arena, "one of %s", key->choices[i]);
    }
    return offer;
}

static const char *parse_choices(pt_arena *arena, const pt_key *key, const pt_node *node,
                                 pt_value *value)
{
    value->text = pt_tree_text(arena, node);
    unsigned bits = 0;
    for (char *rest = pt_arena_printf(arena, "%s", value->text); rest;) {
        const char *word = strsep(&rest, "[], \"");
        if (!*word)
            continue;
        const char *offer = parse_choice(arena, key, word, value);
        if (offer)
            return pt_arena_printf(arena, "a list, each %s", offer);
        bits |= 1u << (int)value->number;
        if (value->n_choices++ < PT_MAX_NUMBERS)
            value->numbers[value->n_choices - 1] = value->number;
    }
    value->number = bits;
    return NULL;
}

static bool parse_names(pt_arena *arena, const pt_node *node, pt_value *value)
{
    for (int i = 0; i < node->count; i++) {
        const pt_node *item = &node->items[i];
        if (item->kind != PT_SCALAR || !*item->text || i == PT_MAX_NAMES)
            return false;
        value->text = i ? pt_arena_printf(arena, "%s %s", value->text, item->text) : item->text;
    }
    value->set = node->count > 0;
    return node->kind == PT_LIST;
}

static bool parse_numbers(pt_arena *arena, const pt_key *key, const pt_node *node, pt_value *value)
{
    value->text = pt_tree_text(arena, node);
    const char *rest = value->text + strspn(value->text, "[( ");
    int count = 0;
    while (*rest) {
        size_t length = strcspn(rest, ",/ ])");
        const char *word = pt_arena_printf(arena, "%.*s", (int)length, rest);
        if (count == PT_MAX_NUMBERS || !parse_number(word, key->range, &value->numbers[count++]))
            return false;
        rest += length + strspn(rest + length, " ])");
        rest += *rest == ',' || *rest == '/';
        rest += strspn(rest, " ");
    }
    value->number = count;
    return count > 0;
}

/* Finishes parsing a list that is held as one text. An empty list leaves the key unset. */
static const char *spelt(bool is_read, pt_value *value, const char *wanted)
{
    value->set = value->text != NULL;
    return is_read ? NULL : wanted;
}

const char *pt_settings_parse(pt_arena *arena, const pt_key *key, const pt_node *node,
                              pt_value *value)
{
    const char *text = node->kind == PT_SCALAR ? node->text : "";
    value->set = true;
    switch (key->type) {
    case PT_FLAG: {
        bool flag = false, is_flag = pt_scalar_flag(text, &flag);
        value->number = flag;
        return is_flag ? NULL : "true or false";
    }
    case PT_WHOLE:
    case PT_REAL:
        if (parse_number(text, key->range, &value->number) &&
            (key->type == PT_REAL ||
             (value->number == floor(value->number) && !pt_scalar_may_be_thousands(text))))
            return NULL;
        return pt_arena_printf(arena, "a %snumber in %s%s", key->type == PT_WHOLE ? "whole " : "",
                               key->range, pt_scalar_number_advice(text, key->type == PT_WHOLE));
    case PT_CHOICE: return parse_choice(arena, key, text, value);
    case PT_CHOICES: return parse_choices(arena, key, node, value);
    case PT_TEXT: value->text = text; return *text ? NULL : "a text that is not empty";
    case PT_NAMES:
        return parse_names(arena, node, value)
                   ? NULL
                   : pt_arena_printf(arena, "a list of names, at most %d", PT_MAX_NAMES);
    case PT_TREE:
        value->text = pt_tree_text(arena, node);
        return *text || node->kind == PT_LIST ? NULL : "a text or a list";
    case PT_NUMBERS:
        return parse_numbers(arena, key, node, value)
                   ? NULL
                   : pt_arena_printf(
                         arena,
                         "up to %d numbers in %s, with commas between them and points for decimals",
                         PT_MAX_NUMBERS, key->range);
    case PT_SOURCE:
        return spelt(pt_blend_spell(&value->text, arena, node), value,
                     "a path or a blend: [a, b] by size, or with a positive weight for each "
                     "path and a point for decimals, [0.7, a, 0.3, b] or [[a, b], [7, 3]]");
    case PT_SOURCES:
        return spelt(pt_blend_spell_per_split(&value->text, arena, node), value,
                     "three blends or nulls, such as [[[a, b], [3, 1]], [[c], null], null]");
    default:
        return spelt(pt_updates_spell(&value->text, arena, node), value,
                     "a list of updates from 1, such as [7, 90-99, 1_000]");
    }
}

pt_value *pt_settings_defaults(pt_arena *arena)
{
    pt_value *values = PT_NEW(arena, pt_value, pt_schema_count);
    for (int i = 0; i < pt_schema_count; i++)
        if (pt_schema[i].fallback)
            pt_settings_parse(arena, &pt_schema[i],
                              &(pt_node){.kind = PT_SCALAR, .text = pt_schema[i].fallback},
                              &values[i]);
    return values;
}

const char *pt_settings_show(const pt_settings *s, const char *key, const pt_value *value)
{
    const pt_key *row = pt_schema_find(key);
    if (!value->set)
        return "unset";
    if (row->type == PT_FLAG)
        return value->number != 0 ? "true" : "false";
    if (row->type == PT_CHOICE)
        return row->choices[(int)value->number];
    return value->text ? value->text : FORMAT("%s", pt_text_exact(value->number).text);
}

pt_node *pt_settings_leaf(const pt_settings *s, const char *key)
{
    for (int i = 0; i < s->n_leaves; i++)
        if (strcmp(s->leaves[i].key, key) == 0)
            return &s->leaves[i];
    return NULL;
}

void pt_settings_doubt_unwritten(pt_settings *s, const char *outer)
{
    for (int i = 0; i < pt_schema_count; i++)
        if (pt_key_within(pt_schema[i].name, outer) && !s->values[i].written)
            s->values[i].in_doubt = true;
}

bool pt_settings_has_section(const pt_settings *s, const char *section)
{
    for (int i = 0; i < s->n_leaves; i++)
        if (s->leaves[i].kind != PT_NULL && pt_key_within(s->leaves[i].key, section))
            return true;
    return false;
}

bool pt_settings_turned_on(const pt_settings *s, const char *key)
{
    const pt_node *leaf = pt_settings_leaf(s, key);
    if (!leaf || leaf->kind != PT_SCALAR)
        return leaf && leaf->count > 0;
    return *leaf->text && !pt_scalar_same(leaf->text, "0");
}

bool pt_settings_changed(pt_settings *s, const char *keys)
{
    bool changed = false;
    for (char *rest = FORMAT("%s", keys); rest;) {
        const pt_key *row = pt_schema_find(strsep(&rest, " "));
        const pt_node *written = pt_settings_at(s, row->name)->written;
        if (!written || written->kind == PT_NULL || !IS_SET(row->name))
            continue;
        changed |= written->kind != PT_SCALAR ||
                   !pt_scalar_same(written->text, row->fallback ? row->fallback : "0");
    }
    return changed;
}

void pt_settings_report(pt_settings *s, const char *rule, const char *keys, const pt_node *at,
                        const char *message, const char *fix)
{
    pt_finding finding = {.rule = rule, .message = message, .fix = fix};
    char *rest = FORMAT("%s", keys);
    const char *separators = at && at->key && strcmp(at->key, keys) == 0 ? "" : " ";
    while (rest && *rest) {
        const char *key = strsep(&rest, separators);
        *PT_PUSH(s->arena, finding.keys, finding.n_keys) = key;
        if (!at)
            at = pt_schema_find(key) ? pt_settings_at(s, key)->written : pt_settings_leaf(s, key);
    }
    if (at) {
        finding.file = at->file;
        finding.line = at->line;
    }
    *PT_PUSH(s->arena, s->findings->items, s->findings->count) = finding;
}
