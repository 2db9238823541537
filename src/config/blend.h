/* The sources that the data keys name. However they were written, a configuration holds them as one
 * text: a lone path, or a list such as [3, "a", 1, "b"]; and for each split, three lists. */
#pragma once

#include "config/config.h"
#include "config/yaml/tree.h"

typedef struct {
    const char *path;
    double weight; /* 0 in a blend that is weighted by size. */
} pt_blend_item;

typedef struct {
    pt_blend_item *items;
    int count;
} pt_blend;

/* These turn a written blend into its text form, which is NULL if it names nothing. They return
 * false if it is in neither Megatron's form nor Bridge's. */
bool pt_blend_spell(const char **text, pt_arena *arena, const pt_node *node);
bool pt_blend_spell_per_split(const char **text, pt_arena *arena, const pt_node *node);

/* These parse the text form of a blend. A NULL text has no items. */
pt_blend pt_blend_read(pt_arena *arena, const char *text);
pt_blend pt_blend_read_split(pt_arena *arena, const char *text, pt_split split);

/* What a source's path stands for, in no order: the .bin of the Megatron pair whose prefix it is,
 * or itself, or what it matches as a glob of files, folders or prefixes. There may be none, and a
 * pair may come more than once. */
const char **pt_blend_expand(pt_arena *arena, const char *path, int64_t *count);

/* Whether the path's suffix is that of a token file. */
bool pt_blend_names_tokens(const char *path);
