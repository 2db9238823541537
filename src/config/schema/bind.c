/* Classifies each written key, gives the honoured ones their values, and refuses the rest. */
#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#include "base/count.h"
#include "config/bridge/alternatives.h"
#include "config/bridge/gemma.h"
#include "config/bridge/keys.h"
#include "config/bridge/other_trainers.h"
#include "config/bridge/python.h"
#include "config/signals.h"
#include "config/yaml/scalar.h"

/* Finding the nearest key is slow, and a file of the wrong kind has thousands that are unknown. */
enum { MAX_COMPARED = 80, MAX_SUGGESTIONS = 32 };

typedef struct {
    const pt_known_key *keys;
    int count, n_unknown;
} dictionary;

/* Counts insertions, deletions, substitutions and swaps of neighbours. */
static int edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    int rows = (int)pt_min((int64_t)a_length, MAX_COMPARED);
    int columns = (int)pt_min((int64_t)b_length, MAX_COMPARED);
    int cost[3][MAX_COMPARED + 1] = {{0}};
    for (int i = 0; i <= rows; i++) {
        int *row = cost[i % 3], *above = cost[(i + 2) % 3], *two_above = cost[(i + 1) % 3];
        row[0] = i;
        for (int j = 1; j <= columns; j++) {
            int64_t best = row[j - 1] + 1;
            if (i > 0)
                best = pt_min(best, pt_min(above[j] + 1, above[j - 1] + (a[i - 1] != b[j - 1])));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = pt_min(best, two_above[j - 2] + 1);
            row[j] = (int)best;
        }
    }
    return cost[rows % 3][columns];
}

static const char *last_name(const char *key)
{
    const char *dot = strrchr(key, '.');
    return dot ? dot + 1 : key;
}

static int name_distance(const char *a, const char *b)
{
    return edit_distance(last_name(a), strlen(last_name(a)), last_name(b), strlen(last_name(b)));
}

/* Whether one name could be a slip for the other: at most a letter in four differs, or one in the
 * same section adds a few words to the other. */
static bool is_close(const char *key, const char *known)
{
    const char *a = last_name(key), *b = last_name(known);
    size_t shorter = strlen(a) < strlen(b) ? strlen(a) : strlen(b);
    bool shares_section = strncmp(key, known, strcspn(key, ".") + 1) == 0;
    size_t distance = (size_t)name_distance(key, known);
    return 4 * distance <= shorter + shares_section ||
           (shares_section && distance <= shorter && (strstr(a, b) || strstr(b, a)));
}

/* Returns the nearest of the close keys, or NULL. The name within the section counts most, so a
 * misplaced key finds its own section. */
static const char *nearest_key(const dictionary *known, const char *key)
{
    const char *nearest = NULL;
    int64_t least = INT_MAX;
    for (int i = 0; i < known->count; i++) {
        const char *name = known->keys[i].name;
        int64_t sections = edit_distance(key, strcspn(key, "."), name, strcspn(name, "."));
        const pt_key *row = pt_schema_find(name);
        int64_t distance = name_distance(key, name);
        int64_t cost = 4 * pt_min(distance, 2) + pt_min(2 * sections, 5) + (!row || row->alias_of);
        cost = cost * MAX_COMPARED + distance;
        if (cost < least && is_close(key, name)) {
            least = cost;
            nearest = name;
        }
    }
    return nearest;
}

static bool is_section(const dictionary *known, const char *name)
{
    for (int i = 0; i < known->count; i++)
        if (pt_key_within(known->keys[i].name, name))
            return true;
    return false;
}

static const char *suggest(pt_settings *s, dictionary *known, const pt_node *leaf)
{
    const char *key = leaf->key;
    const char *advice = "Remove it. `ptrain keys` lists the known keys.";
    if (++known->n_unknown > MAX_SUGGESTIONS)
        return advice;
    if (name_distance(key, "mixed_precision") <= 2)
        return "Did you mean mixed_precision, outside any section?";
    const pt_foreign_name *foreign = pt_other_trainers_find(key);
    if (foreign && foreign->key)
        pt_settings_doubt_unwritten(s, foreign->key);
    if (foreign)
        return foreign->advice ? foreign->advice : FORMAT("Did you mean %s?", foreign->key);
    const char *nearest = nearest_key(known, key);
    if (nearest)
        advice = FORMAT("Did you mean %s?", nearest);
    if (nearest && name_distance(key, nearest) <= 2)
        pt_settings_doubt_unwritten(s, nearest);
    const char *section = FORMAT("%.*s", (int)strcspn(key, "."), key);
    if (leaf->anchored && !is_section(known, section))
        return FORMAT("%s If %s only holds anchors, name it " PT_ANCHORS_PREFIX "%s.", advice,
                      section, section);
    return advice;
}

/* Where Megatron also checks the value, the finding takes the name of that check. */
static const char *guard_of(const char *key)
{
    static const char *const guards[][2] = {
        {"optimizer.muon_num_ns_steps", "muon-values"},
        {"optimizer.muon_scale_mode", "muon-values"},
        {"optimizer.muon_coefficient_type", "muon-values"},
        {"*.min_loss_scale", "loss-scale"},
        {"*.loss_scale_window", "loss-scale"},
        {"*.hysteresis", "loss-scale"},
    };
    for (int i = 0; i < PT_LENGTH(guards); i++)
        if (fnmatch(guards[i][0], key, 0) == 0)
            return guards[i][1];
    return "bad-value";
}

static void refuse_as_section(pt_settings *s, const pt_node *leaf, const char *section)
{
    pt_settings_doubt_unwritten(s, section);
    if (leaf->kind != PT_BROKEN)
        pt_settings_report(
            s, "bad-value", leaf->key, leaf,
            FORMAT("%s is %s, but is a section of keys", leaf->key, pt_tree_text(s->arena, leaf)),
            leaf->kind == PT_MAPPING ? "Write one of its keys to turn it on, or null for off."
                                     : "Indent its keys under it, each as name: value.");
}

static void bind_honoured(pt_settings *s, const pt_key *row, const pt_node *leaf)
{
    pt_value *value = pt_settings_at(s, row->name), parsed = {.written = leaf};
    bool nested = strcmp(leaf->key, row->name) != 0;
    if (leaf->kind == PT_NULL && !nested) {
        value->is_cleared = true;
        /* An empty value is most often a half-written line, or an unset shell variable. */
        if (!*leaf->text)
            pt_settings_report(s, "empty-value", row->name, leaf,
                               FORMAT("%s has no value, so it is unset", row->name),
                               "Give it a value, or write null if that is meant.");
        return;
    }
    if (row->type == PT_SECTION) {
        if (strcmp(row->name, NESTED_MODEL_KEY) == 0)
            refuse_as_section(s, leaf, "model");
        return;
    }
    pt_node item = *leaf, mapping = {.kind = PT_MAPPING, .items = &item, .count = 1};
    item.key += strlen(row->name) + nested;
    const pt_node *node = nested ? &mapping : leaf;
    const char *wanted = pt_settings_parse(s->arena, row, node, &parsed);
    if (!wanted && leaf->kind != PT_BROKEN) {
        *value = parsed;
        return;
    }
    value->in_doubt = true;
    value->written = leaf;
    if (leaf->kind != PT_BROKEN)
        pt_settings_report(
            s, guard_of(row->name), row->name, leaf,
            FORMAT("%s is %s, but takes %s", row->name, pt_tree_text(s->arena, node), wanted),
            FORMAT("Write %s, or null to unset it. %s", wanted, row->help));
}

static bool is_neutral(const pt_settings *s, const pt_known_key *key, const pt_node *leaf)
{
    if (leaf->kind == PT_NULL || leaf->kind == PT_BROKEN)
        return true;
    if (!key->neutral)
        return !pt_settings_turned_on(s, leaf->key);
    char *rest = FORMAT("%s|%s", key->neutral, key->synonyms ? key->synonyms : key->neutral);
    while (rest && leaf->kind == PT_SCALAR)
        if (pt_scalar_same(leaf->text, strsep(&rest, "|")))
            return true;
    return false;
}

static bool is_reported(const pt_findings *findings, const char *rule, const char *key)
{
    for (const pt_finding *f = findings->items; f != findings->items + findings->count; f++)
        if (strcmp(f->rule, rule) == 0 && strcmp(f->keys[f->n_keys - 1], key) == 0)
            return true;
    return false;
}

static void bind_unsupported(pt_settings *s, const pt_known_key *key, const pt_node *leaf)
{
    if (is_neutral(s, key, leaf) || is_reported(s->findings, "unsupported", key->name))
        return;
    bool nested = strcmp(leaf->key, key->name) != 0;
    const char *way = pt_alternative_to(key->name);
    pt_settings_report(
        s, "unsupported", nested ? FORMAT("%s %s", leaf->key, key->name) : key->name, leaf,
        FORMAT("%s is %s, but ptrain does not support it", leaf->key, pt_tree_text(s->arena, leaf)),
        FORMAT("Remove it, or set %s=%s.%s%s", key->name, key->neutral ? key->neutral : "null",
               way ? " " : "", way ? way : ""));
}

static const pt_known_key *find_known(const dictionary *known, const char *key)
{
    for (int i = 0; i < known->count; i++)
        if (pt_key_within(key, known->keys[i].name))
            return &known->keys[i];
    return NULL;
}

/* Turns a signal's number into its name. Any other leaf stays as it is. */
static const pt_node *signal_by_name(pt_settings *s, const pt_node *leaf)
{
    pt_node *plain = PT_NEW(s->arena, pt_node, 1);
    *plain = *leaf;
    for (int i = 0; i < PT_MAX_CHOICES && pt_signal_names[i] && leaf->kind == PT_SCALAR; i++)
        if (pt_scalar_same(leaf->text, FORMAT("%d", pt_signal_numbers[i])))
            plain->text = pt_signal_names[i];
    return plain;
}

static void bind_known(pt_settings *s, const pt_known_key *key, const pt_node *leaf)
{
    if (strcmp(key->name, SIGNAL_KEY) == 0)
        leaf = signal_by_name(s, leaf);
    if (key->class == PT_HONOURED)
        bind_honoured(s, pt_schema_find(key->name), leaf);
    else if (key->class == PT_UNSUPPORTED && !pt_python_is_foreign(s, leaf->key))
        bind_unsupported(s, key, leaf);
}

static void bind_leaf(pt_settings *s, dictionary *known, const pt_node *leaf)
{
    if (pt_python_names_class(leaf->key))
        return;
    const pt_known_key *key = find_known(known, leaf->key);
    if (key)
        bind_known(s, key, leaf);
    else if (!is_section(known, leaf->key) && !pt_python_is_foreign(s, leaf->key))
        pt_settings_report(s, "unknown-key", leaf->key, leaf,
                           FORMAT("%s is not a known key", leaf->key), suggest(s, known, leaf));
    else if (is_section(known, leaf->key) && leaf->kind != PT_NULL)
        refuse_as_section(s, leaf, leaf->key);
}

/* All ignored keys share one warning, which points to the first of them. */
static void warn_of_ignored(pt_settings *s, const dictionary *known)
{
    const char *keys = "", *list = "", *ways = "";
    const pt_node *first = NULL;
    for (const pt_known_key *key = known->keys; key < known->keys + known->count; key++) {
        for (int i = 0; i < s->n_leaves && key->class == PT_IGNORED; i++) {
            const pt_node *leaf = &s->leaves[i];
            if (!pt_key_within(leaf->key, key->name) || is_neutral(s, key, leaf) ||
                strcmp(last_name(leaf->key), "_target_") == 0)
                continue;
            keys = FORMAT("%s%s ", keys, key->name);
            list = FORMAT("%s%s%s", list, first ? ", " : "", key->name);
            const char *way = pt_alternative_to(key->name);
            if (way && !strstr(ways, way))
                ways = FORMAT("%s %s", ways, way);
            first = first && first < leaf ? first : leaf;
            break;
        }
    }
    if (first)
        pt_settings_report(
            s, "ignored", keys, first,
            FORMAT("ptrain lacks, and so ignores, what cannot change the result: %s", list),
            FORMAT("Remove them, or pass --ignore ignored.%s", ways));
}

void pt_settings_bind(pt_settings *s)
{
    memcpy(s->values, pt_settings_defaults(s->arena), pt_schema_count * sizeof *s->values);
    pt_gemma_split_bases(s);
    pt_python_read_classes(s);
    dictionary known = {0};
    known.keys = pt_schema_known_keys(s->arena, &known.count);
    for (int i = 0; i < s->n_leaves; i++)
        bind_leaf(s, &known, &s->leaves[i]);
    warn_of_ignored(s, &known);
}
