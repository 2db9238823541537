/* The schema: one row for each key that ptrain honours, and for each value derived from keys. */
#pragma once

#include <stddef.h>

#include "config/config.h"
#include "config/schema/choices.h"

typedef enum {
    PT_FLAG,
    PT_WHOLE,
    PT_REAL,
    PT_CHOICE,
    PT_CHOICES, /* A list of choices. Choice i is bit i of the number. */
    PT_TEXT,
    PT_NUMBERS, /* Up to PT_MAX_NUMBERS, as a list or as "98,2,0". */
    PT_NAMES,   /* A list of words, held as one text with spaces between; unset if empty. */
    PT_SECTION, /* Keys that the user names, which a stage of their own reads. */
    PT_TREE,    /* A text or a list, which a later stage reads from what was written. */
    PT_SOURCE,  /* A path, or a blend of them. */
    PT_SOURCES, /* A path, a blend or null for each split. */
    PT_UPDATES, /* A list of update numbers and ranges of them. */
} pt_key_type;

enum { PT_MAX_NUMBERS = 3, PT_MAX_NAMES = 64, PT_NO_FIELD = -1 };

/* The limit is low because checking each parameter group builds the model. */
enum { PT_MAX_PARAM_GROUPS = 1024 };

/* What a row's value decides. Resuming, importing and exporting go by it. The first three define
 * the model: the function that it computes from its weights. */
typedef enum {
    PT_ROLE_ARCHITECTURE = 1, /* Shapes and mathematics. Saved weights are useless if it changes. */
    PT_ROLE_TENSORS,          /* Which tensors exist: layers, biases, norms, tying. */
    PT_ROLE_POSITIONS,        /* RoPE and the sliding window, which fine-tuning may change. */
    PT_ROLE_TRAINING,         /* Initialisation, dropout, losses, precision and the optimizer. */
    PT_ROLE_DATA,             /* Which samples are read, and in what order. */
    PT_ROLE_LAYOUT,           /* How the work is divided between ranks and queued on devices. */
    PT_ROLE_OPERATION,        /* Logging, evaluating, saving and stopping. */
    PT_ROLE_INTERMEDIATE,     /* A step of resolving, which checkpoints do not record. */
} pt_key_role;

/* The features that a model may have, as bits of pt_key's `needs`. */
enum {
    PT_HAS_PLAIN = 1 << 0,  /* Attention that is not latent. */
    PT_HAS_LATENT = 1 << 1, /* Multi-latent attention. */
    PT_HAS_ATTENTION = 1 << 2,
    PT_HAS_LATENT_NORMS = 1 << 3,
    PT_HAS_DENSE = 1 << 4, /* An MLP without experts. */
    PT_HAS_EXPERTS = 1 << 5,
    PT_HAS_ANY_MLP = 1 << 6,
    PT_HAS_GROUPS = 1 << 7, /* Group-limited routing. */
    PT_HAS_POSITION_TABLE = 1 << 8,
    PT_HAS_ROTATION = 1 << 9,
    PT_HAS_LLAMA3 = 1 << 10,
    PT_HAS_YARN = 1 << 11,
    PT_HAS_WINDOW = 1 << 12,       /* A window that is shorter than the trained length. */
    PT_HAS_LLAMA3_BANDS = 1 << 13, /* Frequency bands matter only under a factor other than 1. */
    PT_HAS_YARN_BANDS = 1 << 14,
    PT_HAS_LONGROPE = 1 << 15,
    PT_HAS_DEPTHS = 1 << 16, /* Multi-token prediction with more than one. */
    PT_HAS_MAMBA = 1 << 17,
    PT_HAS_DELTA_NET = 1 << 18,
    PT_HAS_PREDICTION = 1 << 19,
};

/* A row of the schema: a key that ptrain honours or, without `help`, a derived value that users
 * cannot write. */
typedef struct {
    const char *name;
    pt_key_role role;
    ptrdiff_t offset; /* In pt_config, or PT_NO_FIELD if the key only shapes other values. */
    size_t bytes;     /* The size of that field. */
    pt_key_type type;
    const char *range;          /* An interval such as "[0, 1)". */
    const char *resolved_range; /* Replaces `range` in a checkpoint, where it differs. */
    const char *const *choices; /* PT_MAX_CHOICES names, indexed by the enum; some are NULL. */
    int n_resolved_choices;     /* Unless 0, resolving replaces the choices from this one on. */
    const char *fallback;       /* The default. NULL if it is computed, or there is none. */

    /* The keys from which resolving computes the value, separated by spaces, the chief one first;
     * or NULL. Messages name these, since users cannot write a derived value. */
    const char *source;
    const char *alias_of; /* The key of which this is an older name; or NULL. */
    unsigned needs;       /* The features without which the value has no effect. */
    bool is_imported;     /* An imported model supplies it, though it does not define the model. */
    bool is_recomputed;   /* Saved files hold it, but resolving always overwrites it. */
    const char *help;
} pt_key;

extern const pt_key pt_schema[];
extern const int pt_schema_count;

/* Whether the row's role is architecture, tensors or positions. */
bool pt_key_defines_model(const pt_key *key);

/* Whether an imported model may set the row, which is therefore unknown until it has been read. */
bool pt_key_is_imported(const pt_key *key);

/* Whether `number` means the same as `exact` for this row. People round real constants such as
 * 128^-0.5, and converters pass them through fp32. */
bool pt_key_values_agree(const pt_key *key, double number, double exact);

/* The names that mixed_precision takes; NULL after the last. */
const char *pt_recipe_name(int index);

/* NULL if there is no such row. */
const pt_key *pt_schema_find(const char *name);

/* Whether `key` is `outer` or nested in it. */
bool pt_key_within(const char *key, const char *outer);
