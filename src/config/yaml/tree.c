/* Builds the tree from libyaml's events, within limits on size, depth and aliasing. */
#include "config/yaml/tree.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <yaml.h>

#include "config/bridge/keys.h"

enum {
    MAX_FILE_BYTES = 1 << 20,
    MAX_DEPTH = 64,
    MAX_NODES = 100000,
    MAX_TEXT_MIB = 4,
    MAX_ANCHORS = 2048,
    MAX_PATH_BYTES = 2048,
    MAX_REPEATS = 100,
    MAX_SHOWN_BYTES = 120,
};

typedef struct {
    const char *name;
    pt_node node;
} anchor;

typedef struct {
    pt_arena *arena;
    const char *file, *text;
    yaml_parser_t parser;
    yaml_event_t event;
    anchor *anchors;
    int n_anchors, n_open_anchors, n_nodes;
    size_t text_bytes;
    pt_tree tree;
} reader;

char *pt_tree_read_file(pt_arena *arena, const char *path, size_t *bytes)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        return NULL;
    char *text = PT_NEW(arena, char, MAX_FILE_BYTES + 1);
    *bytes = fread(text, 1, MAX_FILE_BYTES + 1, file);
    int cause = ferror(file) ? errno : *bytes > MAX_FILE_BYTES ? EFBIG : 0;
    fclose(file);
    errno = cause;
    return cause ? NULL : text;
}

static bool fail_at(reader *r, size_t line, const char *message, const char *fix)
{
    *PT_PUSH(r->arena, r->tree.faults, r->tree.n_faults) =
        (pt_tree_fault){.line = (int)line, .message = message, .fix = fix};
    return false;
}

static bool fail(reader *r, const char *message, const char *fix)
{
    return fail_at(r, r->event.start_mark.line + 1, message, fix);
}

static bool fail_to_parse(reader *r)
{
    const yaml_parser_t *p = &r->parser;
    if (p->error == YAML_READER_ERROR) {
        size_t line = 1;
        for (size_t i = 0; i < p->problem_offset; i++)
            line += r->text[i] == '\n';
        const char *cause =
            p->problem_value == 0 ? ", as in UTF-32, or UTF-16 with no byte-order mark" : "";
        return fail_at(
            r, line,
            pt_arena_printf(r->arena, "%s at byte %zu%s", p->problem, p->problem_offset, cause),
            "Save the file as UTF-8 text.");
    }
    const char *context = p->context ? pt_arena_printf(r->arena, ", %s from line %zu", p->context,
                                                       p->context_mark.line + 1)
                                     : "";
    return fail_at(r, p->problem_mark.line + 1,
                   pt_arena_printf(r->arena, "not valid YAML at column %zu: %s%s",
                                   p->problem_mark.column + 1,
                                   p->problem ? p->problem : "out of memory", context),
                   "Use plain spaces, not tabs or no-break spaces, close every quote and bracket, "
                   "and quote a value that starts with "
                   "* or holds \": \".");
}

static bool advance(reader *r)
{
    yaml_event_delete(&r->event);
    return yaml_parser_parse(&r->parser, &r->event) || fail_to_parse(r);
}

/* Counts a node against the limits. An alias counts as all that it stands for. */
static bool admit(reader *r, const pt_node *node, int depth)
{
    if (depth >= MAX_DEPTH && (node->kind == PT_LIST || node->kind == PT_MAPPING))
        return fail(r, pt_arena_printf(r->arena, "values nest more than %d deep", MAX_DEPTH),
                    "Write each setting as a key within a section.");
    if (++r->n_nodes > MAX_NODES)
        return fail(r, pt_arena_printf(r->arena, "over %d values, counting aliases", MAX_NODES),
                    "Leave only settings in the file.");
    r->text_bytes += (node->text ? strlen(node->text) : 0) + (node->key ? strlen(node->key) : 0);
    if (r->text_bytes > (size_t)MAX_TEXT_MIB << 20)
        return fail(
            r, pt_arena_printf(r->arena, "over %d MiB of text, counting aliases", MAX_TEXT_MIB),
            "Leave only settings in the file.");
    for (int i = 0; i < node->count; i++)
        if (!admit(r, &node->items[i], depth + 1))
            return false;
    return true;
}

static bool read_alias(reader *r, pt_node *node, int depth)
{
    const char *name = (const char *)r->event.data.alias.anchor;
    for (int i = r->n_anchors - 1; i >= 0; i--)
        if (strcmp(r->anchors[i].name, name) == 0) {
            *node = r->anchors[i].node;
            return admit(r, node, depth);
        }
    return fail(r, pt_arena_printf(r->arena, "the alias *%s follows no complete anchor", name),
                "Define the anchor first, or quote the value if it is text.");
}

static bool read_scalar(reader *r, pt_node *node)
{
    const char *text = (const char *)r->event.data.scalar.value;
    const char *tag = (const char *)r->event.data.scalar.tag;
    if (strlen(text) != r->event.data.scalar.length)
        return fail(r, "a value holds a NUL character", "Remove it.");
    bool spelt_null = !*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0;
    bool is_null = tag ? strcmp(tag, YAML_NULL_TAG) == 0
                       : spelt_null && r->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    node->kind = is_null ? PT_NULL : PT_SCALAR;
    /* No value wants the line break that ends a block. */
    int bytes = (int)strlen(text);
    yaml_scalar_style_t style = r->event.data.scalar.style;
    if (style == YAML_LITERAL_SCALAR_STYLE || style == YAML_FOLDED_SCALAR_STYLE)
        bytes -= bytes && text[bytes - 1] == '\n';
    node->text = pt_arena_printf(r->arena, "%.*s", bytes, text);
    return true;
}

static pt_node *find_item(const pt_node *mapping, const char *key)
{
    for (int i = 0; i < mapping->count; i++)
        if (strcmp(mapping->items[i].key, key) == 0)
            return &mapping->items[i];
    return NULL;
}

static bool add_item(reader *r, pt_node *mapping, const pt_node *item)
{
    if (mapping->count == PT_MAX_KEYS)
        return fail(r, pt_arena_printf(r->arena, "a mapping has over %d keys", PT_MAX_KEYS),
                    "Leave only settings in the file.");
    *PT_PUSH(r->arena, mapping->items, mapping->count) = *item;
    return true;
}

/* Under `<<` the mapping's own keys win, then the earliest source's. */
static bool inherit(reader *r, pt_node *mapping, const pt_node *source)
{
    if (source->kind != PT_MAPPING && source->kind != PT_LIST)
        return fail(r, "the merge key << takes a mapping or a list of mappings",
                    "Write it as <<: *anchor.");
    for (int i = 0; i < source->count; i++) {
        const pt_node *item = &source->items[i];
        if (source->kind == PT_LIST ? !inherit(r, mapping, item)
                                    : !find_item(mapping, item->key) && !add_item(r, mapping, item))
            return false;
    }
    return true;
}

static const char *path_to(reader *r, const char *path, const char *key)
{
    return pt_arena_printf(r->arena, "%s%s%s", path, *path ? "." : "", key);
}

/* Finds a duplicate of a YAML key: the same key again, or the nested form of section.name. */
static const pt_node *find_twin(reader *r, const pt_node *mapping, const pt_node *item)
{
    const pt_node *first = find_item(mapping, item->key);
    if (first != item || !strchr(item->key, '.'))
        return first == item ? NULL : first;
    char *name = pt_arena_printf(r->arena, "%s", item->key);
    const pt_node *section = find_item(mapping, strsep(&name, "."));
    return section && section->kind == PT_MAPPING ? find_item(section, name) : NULL;
}

static void note_repeats(reader *r, const pt_node *mapping, const char *path)
{
    for (int i = 0; i < mapping->count && r->tree.n_faults < MAX_REPEATS; i++) {
        const pt_node *item = &mapping->items[i], *twin = find_twin(r, mapping, item);
        if (!twin)
            continue;
        const char *key = path_to(r, path, item->key);
        *PT_PUSH(r->arena, r->tree.faults, r->tree.n_faults) = (pt_tree_fault){
            item->line, key,
            pt_arena_printf(r->arena, "%s is also written on line %d", key, twin->line),
            "Write it once."};
    }
}

/* YAML reads {lr: 0,001} as lr: 0, and a key 001 with no value. */
static bool check_uncut(reader *r, const pt_node *mapping, const pt_node *item)
{
    const pt_node *last = mapping->count ? &mapping->items[mapping->count - 1] : NULL;
    if (!last || last->kind != PT_SCALAR || last->line != item->line || item->kind != PT_NULL ||
        *item->text || !isdigit((unsigned char)*item->key))
        return true;
    return fail(r,
                pt_arena_printf(r->arena, "within { }, the comma in %s,%s ends the value of %s",
                                last->text, item->key, last->key),
                "Write decimals with a point and thousands with _, or quote the value.");
}

static bool read_node(reader *r, pt_node *node, const char *path, int depth);

static bool read_mapping(reader *r, pt_node *mapping, const char *path, int depth)
{
    pt_node sources = {.kind = PT_LIST};
    bool is_overlong = false;
    while (advance(r)) {
        if (r->event.type == YAML_MAPPING_END_EVENT) {
            note_repeats(r, mapping, path);
            return r->tree.n_faults < MAX_REPEATS && inherit(r, mapping, &sources);
        }
        pt_node key, item;
        if (!read_node(r, &key, path, depth + 1))
            return false;
        if (!key.text || strlen(path) + strlen(key.text) > MAX_PATH_BYTES)
            return fail(
                r,
                pt_arena_printf(r->arena,
                                "a key is not a short name: with its sections it may have %d bytes",
                                MAX_PATH_BYTES),
                "Write each setting as name: value.");
        if (!advance(r) || !read_node(r, &item, path_to(r, path, key.text), depth + 1))
            return false;
        item.key = key.text;
        item.line = key.line;
        /* A saved file lists every source of data under an inert key, whose value nothing reads. */
        is_overlong = is_overlong || (mapping->count == PT_MAX_KEYS && pt_schema_is_inert(path));
        if (is_overlong)
            continue;
        if (strcmp(key.text, "<<") == 0)
            *PT_PUSH(r->arena, sources.items, sources.count) = item;
        else if (!check_uncut(r, mapping, &item) || !add_item(r, mapping, &item))
            return false;
    }
    return false;
}

static bool read_list(reader *r, pt_node *list, const char *path, int depth)
{
    while (advance(r)) {
        if (r->event.type == YAML_SEQUENCE_END_EVENT)
            return true;
        if (!read_node(r, PT_PUSH(r->arena, list->items, list->count), path, depth + 1))
            return false;
    }
    return false;
}

/* Reads the node that starts at the current event, and stops on its last event. */
static bool read_node(reader *r, pt_node *node, const char *path, int depth)
{
    *node = (pt_node){.file = r->file, .line = (int)r->event.start_mark.line + 1};
    if (r->event.type == YAML_ALIAS_EVENT)
        return read_alias(r, node, depth);

    /* The events that start a scalar, a list and a mapping all begin with these two fields. */
    const char *tag = (const char *)r->event.data.scalar.tag;
    const char *name = (const char *)r->event.data.scalar.anchor;
    static const char standard[] = "tag:yaml.org,2002:";
    /* yaml.dump() writes a tuple so, which is a list to us. */
    if (tag && strcmp(tag, "tag:yaml.org,2002:python/tuple") == 0)
        tag = NULL;
    if (tag && (strncmp(tag, standard, strlen(standard)) != 0 || strchr(tag, '/')))
        return fail(r, pt_arena_printf(r->arena, "the tag %s is not supported", tag),
                    "Write the plain value.");
    name = name ? pt_arena_printf(r->arena, "%s", name) : NULL;
    r->n_open_anchors += name != NULL;
    node->anchored = r->n_open_anchors > 0;

    node->kind = r->event.type == YAML_MAPPING_START_EVENT ? PT_MAPPING : PT_LIST;
    if ((r->event.type == YAML_SCALAR_EVENT && !read_scalar(r, node)) || !admit(r, node, depth))
        return false;
    bool whole = node->kind == PT_MAPPING
                     ? read_mapping(r, node, path, depth)
                     : node->kind != PT_LIST || read_list(r, node, path, depth);
    r->n_open_anchors -= name != NULL;
    if (whole && name && r->n_anchors == MAX_ANCHORS)
        return fail(r, pt_arena_printf(r->arena, "over %d anchors", MAX_ANCHORS),
                    "Leave only settings in the file.");
    if (whole && name)
        *PT_PUSH(r->arena, r->anchors, r->n_anchors) = (anchor){.name = name, .node = *node};
    return whole;
}

static bool read_stream(reader *r, pt_node *root)
{
    while (advance(r)) {
        if (r->event.type == YAML_STREAM_END_EVENT)
            return true;
        if (r->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        pt_node document;
        if (!advance(r) || !read_node(r, &document, "", 0))
            return false;
        if (root->kind == PT_NULL)
            *root = document;
        else if (document.kind != PT_NULL)
            return fail_at(r, (size_t)document.line, "a second YAML document starts here",
                           "Give each document its own file.");
    }
    return false;
}

pt_tree pt_tree_parse(pt_arena *arena, const char *file, const char *text, size_t bytes)
{
    reader r = {.arena = arena, .file = file, .text = text};
    pt_node root = {.kind = PT_NULL, .text = "", .file = file};
    bool whole = yaml_parser_initialize(&r.parser) || fail_to_parse(&r);
    if (whole) {
        yaml_parser_set_input_string(&r.parser, (const unsigned char *)text, bytes);
        whole = read_stream(&r, &root);
        yaml_event_delete(&r.event);
        yaml_parser_delete(&r.parser);
    }
    r.tree.root = whole ? root : (pt_node){.kind = PT_BROKEN, .file = file};
    return r.tree;
}

const char *pt_tree_text(pt_arena *arena, const pt_node *node)
{
    if (node->kind == PT_NULL || node->kind == PT_BROKEN)
        return "null";
    if (node->kind == PT_SCALAR) {
        int bytes = (int)strnlen(node->text, MAX_SHOWN_BYTES);
        while (bytes > 1 && (node->text[bytes] & 0xc0) == 0x80) /* UTF-8 continuation. */
            bytes--;
        return !bytes ? "\"\""
                      : pt_arena_printf(arena, "%.*s%s", bytes, node->text,
                                        node->text[bytes] ? "..." : "");
    }
    bool is_list = node->kind == PT_LIST;
    const char *text = "";
    int shown = 0;
    for (; shown < node->count && strlen(text) < MAX_SHOWN_BYTES; shown++) {
        const pt_node *item = &node->items[shown];
        text =
            pt_arena_printf(arena, "%s%s%s%s%s", text, shown ? ", " : "", is_list ? "" : item->key,
                            is_list ? "" : ": ", pt_tree_text(arena, item));
    }
    return pt_arena_printf(arena, is_list ? "[%s%s]" : "{%s%s}", text,
                           shown < node->count ? ", ..." : "");
}
