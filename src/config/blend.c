#include "config/blend.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "base/count.h"
#include "base/file.h"
#include "base/text.h"
#include "config/yaml/scalar.h"

static const char *named_exactly(pt_arena *arena, const char *path)
{
    /* As in Megatron, a whole pair wins over a file or folder that has its prefix for a name. */
    const char *bin = pt_arena_printf(arena, "%s.bin", path);
    bool has_bin = pt_file_exists(bin);
    bool has_idx = pt_file_exists(pt_arena_printf(arena, "%s.idx", path));
    if (pt_file_exists(path))
        return has_bin && has_idx ? bin : path;
    return has_bin || has_idx ? bin : NULL;
}

bool pt_blend_names_tokens(const char *path)
{
    return pt_file_has_suffix(path, ".bin") || pt_file_has_suffix(path, ".idx");
}

const char **pt_blend_expand(pt_arena *arena, const char *path, int64_t *count)
{
    static const char *const suffixes[] = {"", ".bin", ".idx"};
    bool is_glob = strpbrk(path, "*?[");
    const char **paths = NULL, *exact = named_exactly(arena, path);
    *count = 0;
    if (exact)
        *PT_PUSH(arena, paths, *count) = exact;
    if (exact || !is_glob)
        return paths;
    /* A glob of prefixes must find either half of a pair, or one that lost the other would be left
     * out in silence. */
    bool needs_suffix = !pt_file_has_suffix(path, "*") && !pt_blend_names_tokens(path);
    for (int i = 0; i < (needs_suffix ? PT_LENGTH(suffixes) : 1); i++) {
        glob_t found = {0};
        glob(pt_arena_printf(arena, "%s%s", path, suffixes[i]), GLOB_NOSORT, NULL, &found);
        for (size_t k = 0; k < found.gl_pathc; k++) {
            const char *match = pt_arena_printf(arena, "%s", found.gl_pathv[k]);
            const char *named = pt_blend_names_tokens(match) ? NULL : named_exactly(arena, match);
            *PT_PUSH(arena, paths, *count) = named ? named : match;
        }
        globfree(&found);
    }
    return paths;
}

static bool is_seen(const char *path)
{
    pt_arena arena = {0};
    int64_t count = 0;
    pt_blend_expand(&arena, path, &count);
    pt_arena_free(&arena);
    return count > 0;
}

static bool is_number(const pt_node *node)
{
    return node->kind == PT_SCALAR && pt_scalar_number(node->text, &(double){0});
}

/* A misspelt weight such as 0,7 or 30% counts too, or it would pass for a path. */
static bool looks_like_weight(const pt_node *node)
{
    return is_number(node) || (node->kind == PT_SCALAR && strpbrk(node->text, ",%") &&
                               !node->text[strspn(node->text, "0123456789.,%")]);
}

/* `weight` may be NULL. */
static bool add(pt_blend *blend, pt_arena *arena, const pt_node *weight, const pt_node *path)
{
    pt_blend_item *item = PT_PUSH(arena, blend->items, blend->count);
    item->path = path->text;
    if (path->kind != PT_SCALAR || !*path->text)
        return false;
    return !weight || (weight->kind == PT_SCALAR && pt_scalar_number(weight->text, &item->weight) &&
                       item->weight > 0 && item->weight < 1e300);
}

/* Parses Megatron's form of a blend: alternating weights and paths, or only paths. */
static bool parse_flat(pt_blend *blend, pt_arena *arena, const pt_node *list)
{
    bool is_weighted = list->count % 2 == 0;
    for (int i = 0; i < list->count; i += 2)
        is_weighted &= is_number(&list->items[i]);
    for (int i = is_weighted; i < list->count; i += 1 + is_weighted) {
        const pt_node *path = &list->items[i];
        bool is_stray_weight = !is_weighted && list->count > 1 && looks_like_weight(path);
        if ((is_stray_weight && !is_seen(path->text)) ||
            !add(blend, arena, is_weighted ? path - 1 : NULL, path))
            return false;
    }
    return true;
}

/* A text with spaces is one path, unless it names nothing and its words look like a blend. */
static bool parse_words(pt_blend *blend, pt_arena *arena, const pt_node *text)
{
    pt_node words = {.kind = PT_LIST};
    for (char *rest = pt_arena_printf(arena, "%s", text->text); rest;) {
        const char *word = strsep(&rest, " \t\r\n");
        if (*word)
            *PT_PUSH(arena, words.items, words.count) = (pt_node){.kind = PT_SCALAR, .text = word};
    }
    bool is_blend = words.count > 1 && looks_like_weight(words.items);
    for (int i = 0; words.count > 1 && i < words.count && !is_blend; i++)
        is_blend = is_seen(words.items[i].text);
    return is_blend && !is_seen(text->text) ? parse_flat(blend, arena, &words)
                                            : add(blend, arena, NULL, text);
}

/* Parses Bridge's form of a blend: [paths, weights], whose weights may be null. */
static bool parse_pair(pt_blend *blend, pt_arena *arena, const pt_node *pair)
{
    const pt_node *paths = pair->items;
    const pt_node *weights = pair->count == 2 && paths[1].kind != PT_NULL ? paths + 1 : NULL;
    if (pair->count > 2 || !paths->count ||
        (weights && (weights->kind != PT_LIST || weights->count != paths->count)))
        return false;
    for (int i = 0; i < paths->count; i++)
        if (!add(blend, arena, weights ? &weights->items[i] : NULL, &paths->items[i]))
            return false;
    return true;
}

static bool parse(pt_blend *blend, pt_arena *arena, const pt_node *node)
{
    *blend = (pt_blend){0};
    if (node->kind != PT_LIST)
        return node->kind == PT_NULL ||
               (node->kind == PT_SCALAR && parse_words(blend, arena, node));
    if (node->count == 1 && node->items->kind == PT_SCALAR)
        return parse_words(blend, arena, node->items);
    return node->count && node->items->kind == PT_LIST ? parse_pair(blend, arena, node)
                                                       : parse_flat(blend, arena, node);
}

static const char *list_text(pt_arena *arena, pt_blend blend)
{
    size_t bytes = sizeof "[]";
    for (int i = 0; i < blend.count; i++)
        bytes += 2 * strlen(blend.items[i].path) + sizeof(pt_short_text) + sizeof ", , \"\"";
    char *text = PT_NEW(arena, char, bytes), *end = stpcpy(text, "[");
    for (const pt_blend_item *item = blend.items; item != blend.items + blend.count; item++) {
        end = stpcpy(end, item == blend.items ? "" : ", ");
        if (item->weight > 0 && blend.count > 1)
            end = stpcpy(stpcpy(end, pt_text_exact(item->weight).text), ", ");
        *end++ = '"';
        for (const char *at = item->path; *at; *end++ = *at++)
            if (*at == '"' || *at == '\\')
                *end++ = '\\';
        *end++ = '"';
    }
    *end = ']';
    return text;
}

bool pt_blend_spell(const char **text, pt_arena *arena, const pt_node *node)
{
    pt_blend blend;
    if (!parse(&blend, arena, node))
        return false;
    bool is_lone = blend.count == 1 && *blend.items->path != '[';
    *text = is_lone ? blend.items->path : blend.count ? list_text(arena, blend) : NULL;
    return true;
}

bool pt_blend_spell_per_split(const char **text, pt_arena *arena, const pt_node *node)
{
    if (node->kind != PT_LIST || (node->count && node->count != PT_SPLIT_COUNT))
        return false;
    const char *lists = "";
    int n_sources = 0;
    for (int split = 0; split < node->count; split++) {
        pt_blend blend;
        if (!parse(&blend, arena, &node->items[split]))
            return false;
        lists = pt_arena_printf(arena, "%s%s%s", lists, split ? ", " : "", list_text(arena, blend));
        n_sources += blend.count;
    }
    *text = n_sources ? lists : NULL;
    return true;
}

/* Takes the next list from `*rest`, whose paths it unescapes where they lie. */
static pt_blend take_list(pt_arena *arena, char **rest)
{
    pt_blend blend = {0};
    char *at = *rest;
    while (at += strspn(at, "[, "), *at && *at != ']') {
        double weight = strtod(at, &at);
        at += strcspn(at, "\"");
        at += *at != '\0';
        *PT_PUSH(arena, blend.items, blend.count) = (pt_blend_item){.path = at, .weight = weight};
        char *end = at;
        for (; *at && *at != '"'; *end++ = *at++)
            at += *at == '\\' && at[1];
        at += *at != '\0';
        *end = '\0';
    }
    *rest = at + (*at != '\0');
    return blend;
}

pt_blend pt_blend_read_split(pt_arena *arena, const char *text, pt_split split)
{
    char *rest = pt_arena_printf(arena, "%s", text ? text : "");
    for (pt_split before = PT_TRAIN; before < split; before++)
        take_list(arena, &rest);
    return take_list(arena, &rest);
}

pt_blend pt_blend_read(pt_arena *arena, const char *text)
{
    if (!text || *text == '[')
        return pt_blend_read_split(arena, text, PT_TRAIN);
    pt_blend lone = {.items = PT_NEW(arena, pt_blend_item, 1), .count = 1};
    lone.items->path = text;
    return lone;
}
