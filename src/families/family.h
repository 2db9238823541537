/* Describes a family of Hugging Face models. Import and export read the same descriptor:
 * config/import turns config.json into keys, and checkpoint/foreign turns a run into config.json
 * and names the tensors. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/arena.h"

/* A family with a row for this key stores layers of multi-token prediction. */
#define PT_PREDICTORS_KEY "model.n_unused_layers"

typedef struct pt_conversion pt_conversion;

typedef enum {
    PT_READ_EXACTLY,      /* A written key may repeat the value, but not contradict it. */
    PT_READ_AS_TRUTH,     /* The same, of a flag that takes any value as Python's `if` does. */
    PT_READ_NULL_AS_0,    /* The same, of a count whose null is our 0. */
    PT_READ_NULL_AS_NONE, /* The same, of a limit whose null is our 0, and whose 0 is refused. */
    PT_READ_AS_DEFAULT,   /* A written key replaces the value. A null is 0. */
} pt_reading;

/* A row joins a field of config.json to one of our keys. What it holds decides what it says:
 *
 *   field, key   The two have the same value.
 *   key, value   Every model of the family has that value.
 *   field, value ptrain implements only that value, and refuses any other.
 *   field        ptrain does not implement it, and refuses it unless it is off.
 *   key          A shared row for this key does not apply to the family. */
typedef struct {
    const char *field, *key, *value;
    const char *alias; /* Another name for the field. It wins on import, and export drops it. */
    const char *resolved_key; /* Export reads this one, if `key` alone does not hold the result. */
    pt_reading reading;
    double (*if_null)(pt_conversion *c); /* Computes the value from the keys of earlier rows. */
    bool is_optional;                    /* A null leaves the key as it is. */
    bool is_import_only;                 /* Export keeps the imported field, and writes none. */
} pt_family_row;

/* The entries of a config.json's layer_types. */
#define PT_SLIDING_LAYER "sliding_attention"
#define PT_FULL_LAYER "full_attention"

/* How a family says which layers have its sliding_window. */
typedef struct {
    enum {
        PT_NEVER_SLIDES,
        PT_ALL_LAYERS_SLIDE,
        PT_MAY_LIST_LAYERS, /* It obeys layer_types, which export writes only if it was imported. */
        PT_LISTS_LAYERS,
    } layers;
    const char *switch_field;      /* Unless NULL, the window applies only if this field is true. */
    const char *first_layer_field; /* Without layer_types, the layers from this one on slide. */
    int period; /* Unless 0, without layer_types all layers slide but the last of each period. */
} pt_family_window;

/* How a family's RoPE differs from Llama's. */
typedef struct {
    bool may_be_partial; /* It obeys partial_rotary_factor. */
    /* Unless NULL, layers with the window are never scaled, and have a base of their own: that of
     * their entry in rope_parameters, or else this field. */
    const char *window_base_field;
} pt_family_rope;

/* Megatron-Bridge's classes for a family, as a saved run_config.yaml names them. */
typedef struct {
    const char *names;      /* Globs, between spaces. */
    const char *implied;    /* Each KEY=VALUE is a default. */
    const char *expected;   /* Keys that the class may set, and that ptrain cannot infer. */
    const char *layer_spec; /* Unless NULL, a transformer_layer_spec that `implied` describes. */
} pt_family_provider;

enum { PT_FAMILY_MAX_PARTS = 6 };

/* Gives their names to one of our modules, whose ".weight" and ".bias" then follow either name, or
 * to one whole tensor. */
typedef struct {
    const char *ours; /* Within a layer, it lacks "decoder.layers.N.". */
    /* One name for the whole tensor, or one for each of its fused segments. A routed expert's
     * names follow "mlp.experts.N.", or the family's own prefix. */
    const char *theirs[PT_FAMILY_MAX_PARTS];
    /* Unless these are left out, they say what each of `theirs` holds. */
    struct {
        int n_segments;
        bool by_head; /* The segments take turns, a head at a time. */
    } spans[PT_FAMILY_MAX_PARTS];
    /* A depthwise convolution's taps are stored as (channels, 1, taps). */
    enum { PT_OUTPUT_MAJOR, PT_INPUT_MAJOR, PT_VECTOR, PT_DEPTHWISE } weight;
    bool is_stacked; /* One tensor, "mlp.experts.NAME" or "NAME_bias", holds all experts. */
    bool alternates; /* The segments take turns, an output at a time. */
} pt_family_module;

typedef struct {
    const char *root, *layers; /* As in "model" and "layers" of "model.layers.0.mlp". */
    const pt_family_module *modules;
    const char *class_root; /* Unless NULL, transformers renames the root to this as it loads. */
    const char *experts;    /* Unless NULL, this stands for "mlp.experts". */

    /* Where depth K of multi-token prediction is stored. */
    enum {
        PT_AFTER_DECODER,    /* As one more layer. */
        PT_ONLY_PREDICTOR,   /* There is one, under "mtp", with its layer in "mtp.layers.0". */
        PT_PREDICTOR_HALVES, /* Up to its mixer in "mtp.layers.2K", and the rest in the next. */
    } predictors;
} pt_family_names;

/* A multimodal model of which the family is the text part. Its text_config describes that part. */
typedef struct {
    const char *model_type;
    const char *root;               /* Stands for the family's root in the names of its modules. */
    const char *const *other_parts; /* The modules that are left out, up to a NULL. */
} pt_family_wrapper;

/* Tables of rows, modules and providers end with {0}. A table that is left out is empty. */
typedef struct {
    const char *model_type; /* Checkpoints record this name. */
    const char *class_name;
    const char *exported_type; /* Unless NULL, transformers knows the family only by this type. */
    const char *models;        /* For the manual: the releases that have this type, */
    const char *summary;       /* and their architecture. */
    const pt_family_provider *providers;

    /* These hold transformers' values for the fields that a file leaves out, as JSON objects in
     * single quotes. The family's own win over the shared ones. */
    const char *defaults, *shared_defaults;

    /* A family's own row replaces the shared one for the same key. */
    const pt_family_row *rows, *shared_rows;
    /* Export writes these only for a run with experts. A dense family has none. */
    const pt_family_row *expert_rows, *shared_expert_rows;

    bool has_pattern;       /* Each of its layers is one sublayer, and `prepare` spells them. */
    bool groups_delta_nets; /* A delta net has two input projections, and not four. */

    bool has_rope; /* Every such family describes its RoPE with the same fields. */
    pt_family_rope rope;
    pt_family_window window;

    pt_family_wrapper wrapper;

    const pt_family_names *names;
    const pt_family_module *modules;  /* These come before those of `names`. */
    const char *stored_mlp;           /* Unless NULL, its files have this name for "mlp". */
    bool stores_empty_shared_experts; /* Its class asks for their matrices even at width 0. */
    bool stores_tied_head;            /* Its class ignores tie_word_embeddings. */

    /* Unless NULL, this runs before import's rows, and edits the fields as the class would. */
    void (*prepare)(pt_conversion *c);

    /* These hooks run after the rows, for what a row cannot say. Either may be NULL. */
    void (*read)(pt_conversion *c);
    void (*write)(pt_conversion *c);
    const char *hook_fields; /* What `write` writes, between spaces; other families drop it. */

    /* Whether export should prefer this family to those that are registered before it. Without this
     * hook, it never does. */
    bool (*suits)(pt_conversion *c);
} pt_family;

/* The state of one import or export, as a family's hooks see it. */
struct pt_conversion {
    pt_arena *arena;
    const pt_family *family;
    json_t *root; /* The top-level object of config.json. */

    /* Each list has a '1' or a '0' for each of transformers' layers. On import they start as a
     * plain model's, in which all layers rotate, and have the family's experts and window if it has
     * any. `read` may change them, and a layer_types that the family obeys overrides `windowed`. */
    int n_layers;
    char *experts, *windowed, *unrotated, *delta_nets;

    /* The symbols of the decoder's sublayers, and of a depth of multi-token prediction. On import
     * only a family with a pattern sets them, and either may be NULL. */
    const char *pattern, *prediction_pattern;

    /* Returns the number or the flag that a key holds, or NaN if its value was refused. */
    double (*get)(pt_conversion *c, const char *key);

    /* Import only. Sets a key as PT_READ_EXACTLY does. Messages name `source` as its origin. */
    void (*set)(pt_conversion *c, const char *key, const char *source, double number);

    /* Import only. Refuses the model. */
    void (*refuse)(pt_conversion *c, const char *message, const char *fix);

    /* Export only. Whether a key holds the choice of that name. */
    bool (*is)(pt_conversion *c, const char *key, const char *choice);

    /* Export only. Rules the family out. The message gives the key and its value, then `reason`. */
    void (*blame)(pt_conversion *c, const char *key, const char *reason);
};

/* Returns the family's rows, or its experts', merged with the shared ones, in `arena`. */
const pt_family_row *pt_family_rows(pt_arena *arena, const pt_family *family);
const pt_family_row *pt_family_expert_rows(pt_arena *arena, const pt_family *family);

static inline bool pt_family_is_row(const pt_family_row *row)
{
    return row && (row->field || row->key);
}

static inline bool pt_family_null_is_0(const pt_family_row *row)
{
    return row->reading == PT_READ_NULL_AS_0 || row->reading == PT_READ_NULL_AS_NONE;
}

/* Whether its models may have layers of multi-token prediction after the decoder's. */
bool pt_family_has_predictors(const pt_family *family);

/* Returns NULL if no row has the key. */
const pt_family_row *pt_family_find_row(const pt_family_row *rows, const char *key);
