/* YAML as a tree whose nodes know where they were written. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"

/* Megatron-Bridge has under a thousand keys. */
enum { PT_MAX_KEYS = 2048 };

/* A section with this prefix is no setting, and only holds YAML anchors. */
#define PT_ANCHORS_PREFIX "x-"

typedef enum {
    PT_NULL,
    PT_SCALAR,
    PT_LIST,
    PT_MAPPING,
    PT_BROKEN, /* Stands for a value whose fault has been reported. */
} pt_node_kind;

typedef struct pt_node {
    pt_node_kind kind;
    const char *text; /* A scalar's or a null's text. The schema decides what it means. */
    const char *key;  /* The node's key, if it is an item of a mapping. */
    struct pt_node *items;
    int count;
    const char *file;
    int line;
    bool interpolated; /* Any `${` left in the text is literal. */
    bool anchored;     /* It has an anchor, or lies within one. */

    /* Merging sets these on the leaves. */
    int source;        /* Counts the files, and then the overrides. */
    bool replaces;     /* An earlier source wrote the same key. */
    bool is_of_recipe; /* It came from expanding a precision recipe's name. */
} pt_node;

typedef struct {
    int line;
    const char *key; /* NULL unless the fault is a repeated key. */
    const char *message, *fix;
} pt_tree_fault;

typedef struct {
    pt_node root; /* PT_BROKEN after any fault but a few repeated keys. */
    pt_tree_fault *faults;
    int n_faults;
} pt_tree;

/* Reads a small file or pipe. Returns NULL and sets errno on failure. */
char *pt_tree_read_file(pt_arena *arena, const char *path, size_t *bytes);

/* Parses one document, with aliases and merge keys expanded. */
pt_tree pt_tree_parse(pt_arena *arena, const char *file, const char *text, size_t bytes);

/* Spells a node in flow style, cut short, for messages and for comparing with a neutral value. */
const char *pt_tree_text(pt_arena *arena, const pt_node *node);
