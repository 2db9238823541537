/* ptrain keys: prints every known key with its class. */
#include <string.h>

#include "base/count.h"
#include "cli/commands.h"
#include "cli/listing.h"
#include "config/bridge/keys.h"
#include "config/schema/json_schema.h"

enum { PAGE_WIDTH = 100 };

static const struct {
    const char *name, *meaning;
} classes[] = {
    [PT_HONOURED] = {"honoured", "ptrain implements it, on every device and in every layout."},
    [PT_INERT] =
        {"inert",
         "It only picks a kernel or a Python detail in Megatron, so any value is accepted."},
    [PT_UNSUPPORTED] = {"unsupported", "ptrain lacks the feature, so the key is refused unless it "
                                       "is null, off, or the value shown."},
    [PT_IGNORED] = {"ignored", "It asks for a service that ptrain lacks and that cannot change the "
                               "result, so turning it on gives a warning."},
};

static const char *const types[] = {
    [PT_FLAG] = "flag",
    [PT_WHOLE] = "integer",
    [PT_REAL] = "number",
    [PT_CHOICE] = "one of",
    [PT_TEXT] = "text",
    [PT_CHOICES] = "any of",
    [PT_NUMBERS] = "numbers",
    [PT_NAMES] = "names",
    [PT_SECTION] = "collection",
    [PT_TREE] = "text or list",
    [PT_SOURCE] = "path or blend",
    [PT_SOURCES] = "three blends",
    [PT_UPDATES] = "updates",
};

static const char *values_of(pt_arena *arena, const pt_key *row)
{
    const char *text = types[row->type];
    for (int i = 0; row->choices && i < PT_MAX_CHOICES; i++)
        if (row->choices[i])
            text = pt_arena_printf(arena, "%s%s %s", text, text == types[row->type] ? "" : ",",
                                   row->choices[i]);
    return row->range ? pt_arena_printf(arena, "%s in %s", text, row->range) : text;
}

static json_t *key_json(const pt_known_key *key)
{
    json_t *item = json_pack("{ss ss ss*}", "key", key->name, "class", classes[key->class].name,
                             "neutral", key->neutral);
    if (key->class != PT_HONOURED)
        return item;
    const pt_key *row = pt_schema_find(key->name);
    json_object_update_new(item, json_pack("{ss ss* so* so ss}", "type", types[row->type], "range",
                                           row->range, "choices", pt_json_choices(row), "default",
                                           pt_json_default(row), "help", row->help));
    return item;
}

static void print_text(pt_arena *arena, const pt_known_key *key)
{
    printf("%-58s %s", key->name, classes[key->class].name);
    if (key->class == PT_HONOURED) {
        const pt_key *row = pt_schema_find(key->name);
        printf(": %s%s%s. %s", values_of(arena, row), row->fallback ? "; default " : "",
               row->fallback ? row->fallback : "", row->help);
    } else if (key->neutral) {
        printf(" unless %s", key->neutral);
    }
    putchar('\n');
}

/* Its length, or 0 for a key outside any section. */
static int section_of(const pt_known_key *key)
{
    return strchr(key->name, '.') ? (int)strcspn(key->name, ".") + 1 : 0;
}

static bool share_section(const pt_known_key *a, const pt_known_key *b)
{
    return section_of(a) == section_of(b) && strncmp(a->name, b->name, section_of(a)) == 0;
}

static void print_row(pt_arena *arena, const pt_known_key *key)
{
    const pt_key *row = pt_schema_find(key->name);
    printf("| `%s` |", key->name + section_of(key));
    pt_listing_print_cell(values_of(arena, row));
    pt_listing_print_cell(row->fallback ? row->fallback : "");
    pt_listing_print_cell(row->help);
    putchar('\n');
}

/* Those of one class in the section that `first` opens. */
static void print_class(pt_arena *arena, const pt_known_key *first, const pt_known_key *end,
                        pt_key_class class)
{
    int column = -1;
    for (const pt_known_key *key = first; key < end; key++) {
        if (key->class != class || !share_section(key, first))
            continue;
        if (column < 0)
            column = class == PT_HONOURED
                         ? printf("\n| Key | Takes | Default | Meaning |\n|---|---|---|---|\n")
                         : printf("\n**%s:**", classes[class].name);
        if (class == PT_HONOURED) {
            print_row(arena, key);
            continue;
        }
        const char *word =
            pt_arena_printf(arena, "`%s%s%s`", key->name + section_of(key), key->neutral ? "=" : "",
                            key->neutral ? key->neutral : "");
        bool wraps = column + strlen(word) >= PAGE_WIDTH;
        column = (wraps ? -1 : column) + printf("%c%s", wraps ? '\n' : ' ', word);
    }
    if (column >= 0 && class != PT_HONOURED)
        putchar('\n');
}

static void print_markdown(pt_arena *arena, const pt_known_key *keys, int count)
{
    puts("# Keys\n\nGenerated from `ptrain keys` by `scripts/reference`. "
         "[Configuration](configuration.md) says how values are\nwritten. An interval of 0 means "
         "never. Any other key is refused, with the nearest that is known.\n\n"
         "| Class | Treatment |\n|---|---|");
    for (int c = 0; c < PT_LENGTH(classes); c++)
        printf("| %s | %s |\n", classes[c].name, classes[c].meaning);
    for (const pt_known_key *key = keys; key < keys + count; key++) {
        const pt_known_key *first = keys;
        while (!share_section(first, key))
            first++;
        if (first != key)
            continue;
        printf("\n## %.*s\n", section_of(key) ? section_of(key) - 1 : PAGE_WIDTH,
               section_of(key) ? key->name : "Outside any section");
        for (pt_key_class class = 0; class < PT_LENGTH(classes); class ++)
            print_class(arena, first, keys + count, class);
    }
}

pt_status pt_command_keys(pt_arena *arena, const pt_args *args)
{
    int count;
    const pt_known_key *keys = pt_schema_known_keys(arena, &count);
    if (args->form == PT_AS_JSON_SCHEMA) {
        pt_listing_print_json(pt_json_schema(arena));
    } else if (args->form == PT_AS_JSON) {
        json_t *list = json_array();
        for (int i = 0; i < count; i++)
            json_array_append_new(list, key_json(&keys[i]));
        pt_listing_print_json(json_pack("{so}", "keys", list));
    } else if (args->form == PT_AS_MARKDOWN) {
        print_markdown(arena, keys, count);
    } else {
        for (int i = 0; i < count; i++)
            print_text(arena, &keys[i]);
    }
    return PT_OK;
}
