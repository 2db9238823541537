/* Every key that a configuration may hold, and its class. */
#pragma once

#include <stddef.h>

#include "base/arena.h"
#include "config/config.h"

typedef enum {
    PT_FLAG,
    PT_WHOLE,
    PT_REAL,
    PT_CHOICE,
    PT_CHOICES, /* Any of them, as a list or between commas. Choice i is bit i of the number. */
    PT_TEXT,
    PT_NUMBERS, /* Up to PT_MAX_NUMBERS, as a list or as "98,2,0". */
    PT_NAMES,   /* A list of words, held as one text with spaces between; unset if empty. */
    PT_SECTION, /* Keys that the user names, which a stage of their own reads. */
    PT_TREE,    /* A text or a list, which a later stage reads from what was written. */
    PT_SOURCE,  /* A path, or a blend of them. */
    PT_SOURCES, /* One of those, or null, for each split. */
    PT_UPDATES, /* A list of their numbers, and of ranges. */
} pt_key_type;

enum { PT_MAX_NUMBERS = 3, PT_MAX_CHOICES = 9, PT_MAX_NAMES = 64, PT_NO_FIELD = -1 };

/* Checking one builds the model. */
enum { PT_MAX_PARAM_GROUPS = 1024 };

/* An honoured key, or, without `help`, a derived value that nobody can write. */
typedef struct {
    const char *name;
    ptrdiff_t offset; /* In pt_config, or PT_NO_FIELD if it only shapes other values. */
    size_t bytes;     /* Of the field. */
    pt_key_type type;
    const char *range;          /* An interval such as "[0, 1)". */
    const char *const *choices; /* PT_MAX_CHOICES names, indexed by the enum; some are NULL. */
    const char *fallback;       /* NULL if the default is computed, or there is none. */
    const char *help;
} pt_key;

extern const pt_key pt_schema[];
extern const int pt_schema_count;

/* A key and its older name, which resolving makes equal. */
enum { PT_RENAMED_COUNT = 6 };
extern const char *const pt_renamed_keys[PT_RENAMED_COUNT][2];

/* The bits of model.cuda_graph_modules besides those of pt_module. */
enum {
    PT_WHOLE_LAYER_SCOPE = 1 << 2,
    PT_ITERATION_SCOPE = 1 << 3,
    PT_ROUTER_SCOPE = 1 << 5,
    PT_PREPROCESS_SCOPE = 1 << 6,
    PT_MAMBA_SCOPE = 1 << 7,
};

/* The same of model.recompute_modules. */
enum { PT_EXPERT_ACTIVATION_PART = 1 << 5, PT_UNSUPPORTED_PARTS = 3 << 6 };

/* Choices that no field holds. */
enum { PT_FULL_RECOMPUTE = 1, PT_SELECTIVE_RECOMPUTE };
enum { PT_NCCL_BACKEND, PT_UCC_BACKEND };
enum { PT_YARN_POSITIONS = PT_NO_POSITIONS + 1 };
enum { PT_DIST_MUON = PT_MUON + 1 };
enum { PT_MEDIUM_PRODUCTS, PT_HIGH_PRODUCTS, PT_HIGHEST_PRODUCTS };
enum { PT_ALL_E4M3 = 1, PT_HYBRID_FP8 };
enum { PT_BLOCKWISE_RECIPE = PT_NVFP4 + 1 };
enum { PT_AUX_LOSS, PT_SEQ_AUX_LOSS, PT_NO_BALANCING };

/* The names that mixed_precision takes; NULL after the last. */
const char *pt_recipe_name(int index);

/* NULL if there is no such row. */
const pt_key *pt_schema_find(const char *name);

/* The upstream whose keys and guards the tables model. */
#define PT_MEGATRON_VERSION "Megatron-Bridge 067f987d with PR 5933, over Megatron-LM d98e8a64"

typedef enum {
    PT_HONOURED,
    PT_INERT,       /* Picks a fused kernel or a Python detail upstream. */
    PT_UNSUPPORTED, /* Refused unless neutral. */
    PT_IGNORED,     /* A service that ptrain lacks, and that cannot change the result: a warning. */
} pt_key_class;

typedef struct {
    const char *name; /* A key that is not honoured also covers all that is nested in it. */
    pt_key_class class;
    const char *neutral;  /* Besides null, the value that asks for nothing; NULL for "off". */
    const char *synonyms; /* More such values, between bars; or NULL. */
} pt_known_key;

/* The keys of all classes, the honoured first. */
const pt_known_key *pt_schema_known_keys(pt_arena *arena, int *count);

/* Whether `key` is an inert key, or lies within one. */
bool pt_schema_is_inert(const char *key);
