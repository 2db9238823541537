#include "config/yaml/emit.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <yaml.h>

#include "config/schema/schema.h"
#include "config/yaml/scalar.h"

typedef struct {
    pt_arena *arena;
    yaml_emitter_t emitter;
    yaml_event_t event;
    const char *key; /* The key of the leaf that is being written. */
    bool is_text;    /* Whether that key takes a text, and so no number or flag. */
} writer;

/* Emits the current event, unless `made` says that libyaml could not initialise it. */
static bool send(writer *w, int made)
{
    return made && yaml_emitter_emit(&w->emitter, &w->event);
}

/* Merging reads \${ as a plain ${, and halves the backslashes before it. */
static const char *escape_references(pt_arena *arena, const char *text)
{
    if (!strstr(text, "${"))
        return text;
    char *escaped = PT_NEW(arena, char, 2 * strlen(text) + 1), *end = escaped;
    for (const char *at = text; *at; at++) {
        if (strncmp(at + strspn(at, "\\"), "${", 2) == 0)
            *end++ = '\\';
        *end++ = *at;
    }
    return escaped;
}

/* libyaml quotes only what the syntax needs, and would leave a line break as it is. */
static bool needs_quotes(const char *text, bool is_text)
{
    for (const char *at = text; *at; at++)
        if (*at < ' ' || *at > '~')
            return true;
    return !*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0 ||
           (is_text && (pt_scalar_number(text, &(double){0}) || pt_scalar_flag(text, &(bool){0})));
}

static bool write_scalar(writer *w, const char *text, bool quoted)
{
    return send(w, yaml_scalar_event_initialize(
                       &w->event, NULL, NULL, (const yaml_char_t *)text, -1, true, true,
                       quoted ? YAML_DOUBLE_QUOTED_SCALAR_STYLE : YAML_ANY_SCALAR_STYLE));
}

static bool write_node(writer *w, const pt_node *node, const char *path);

static bool write_mapping(writer *w, const pt_node *mapping, const char *path)
{
    bool fine = send(w, yaml_mapping_start_event_initialize(&w->event, NULL, NULL, true,
                                                            YAML_ANY_MAPPING_STYLE));
    for (const pt_node *item = mapping->items; fine && item != mapping->items + mapping->count;
         item++) {
        w->key = pt_arena_printf(w->arena, "%s%s%s", path, *path ? "." : "", item->key);
        const pt_key *row = pt_schema_find(w->key);
        w->is_text =
            row && item->kind == PT_SCALAR && (row->type == PT_TEXT || row->type == PT_SOURCE);
        fine = write_scalar(w, item->key, needs_quotes(item->key, true)) &&
               write_node(w, item, w->key);
    }
    return fine && send(w, yaml_mapping_end_event_initialize(&w->event));
}

static bool write_node(writer *w, const pt_node *node, const char *path)
{
    if (node->kind == PT_MAPPING)
        return write_mapping(w, node, path);
    if (node->kind == PT_SCALAR)
        return write_scalar(w, escape_references(w->arena, node->text),
                            needs_quotes(node->text, w->is_text));
    if (node->kind != PT_LIST)
        return write_scalar(w, "null", false);
    bool is_flat = node->count && node->items[0].kind == PT_SCALAR;
    bool fine = send(w, yaml_sequence_start_event_initialize(&w->event, NULL, NULL, true,
                                                             is_flat ? YAML_FLOW_SEQUENCE_STYLE
                                                                     : YAML_ANY_SEQUENCE_STYLE));
    for (int i = 0; fine && i < node->count; i++)
        fine = write_node(w, &node->items[i], path);
    return fine && send(w, yaml_sequence_end_event_initialize(&w->event));
}

static void nest(pt_arena *arena, pt_node *mapping, const pt_node *leaf)
{
    for (char *rest = pt_arena_printf(arena, "%s", leaf->key); rest;) {
        const char *name = strsep(&rest, ".");
        int i = rest ? 0 : mapping->count;
        while (i < mapping->count && strcmp(mapping->items[i].key, name) != 0)
            i++;
        if (i == mapping->count)
            *PT_PUSH(arena, mapping->items, mapping->count) =
                rest ? (pt_node){.kind = PT_MAPPING} : *leaf;
        mapping = &mapping->items[i];
        mapping->key = name;
    }
}

const char *pt_emit_leaves(pt_arena *arena, const pt_node *leaves, int n_leaves,
                           const char **unwritable)
{
    pt_node root = {.kind = PT_MAPPING};
    for (int i = 0; i < n_leaves; i++)
        nest(arena, &root, &leaves[i]);

    writer w = {.arena = arena, .key = "the configuration"};
    char *text = NULL;
    FILE *out = open_memstream(&text, &(size_t){0});
    bool fine = out && yaml_emitter_initialize(&w.emitter);
    if (fine) {
        yaml_emitter_set_output_file(&w.emitter, out);
        yaml_emitter_set_unicode(&w.emitter, true);
        yaml_emitter_set_width(&w.emitter, -1);
        fine = send(&w, yaml_stream_start_event_initialize(&w.event, YAML_UTF8_ENCODING)) &&
               send(&w, yaml_document_start_event_initialize(&w.event, NULL, NULL, NULL, true)) &&
               write_node(&w, &root, "") &&
               send(&w, yaml_document_end_event_initialize(&w.event, true)) &&
               send(&w, yaml_stream_end_event_initialize(&w.event));
        yaml_emitter_delete(&w.emitter);
    }
    fine = out && fclose(out) == 0 && fine;
    const char *yaml = fine ? pt_arena_printf(arena, "%s", text) : NULL;
    free(text);
    *unwritable = w.key;
    return yaml;
}
