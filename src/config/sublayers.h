/* The kinds of sublayer, and the lists of descriptors that make up a model's layers. */
#pragma once

#include <stddef.h>

#include "base/arena.h"
#include "config/config.h"

/* The axis of the mesh whose ranks split a size. */
typedef enum { PT_UNSPLIT, PT_BY_TP, PT_BY_ETP, PT_BY_EP, PT_SPLITTER_COUNT } pt_splitter;

/* How context ranks divide a tensor rank's part of a size, where they hold whole sequences. */
typedef enum { PT_CP_KEEPS, PT_CP_SPLITS, PT_CP_SPLITS_OR_SHARES } pt_context_split;

/* One of the sizes of a kind's tensors. A size of 0 stands for a part that the model lacks. */
typedef struct {
    const char *key;   /* The size's row of the schema. */
    size_t offset;     /* Where the size's int64_t lies in pt_model_config. */
    pt_splitter split; /* The number of these ranks must divide it. */
    bool replicates; /* It may instead divide their number, and several ranks then share a part. */
    bool shrinks;    /* No other size depends on it, so a miniature may choose any. */
    pt_context_split by_cp;
} pt_sublayer_size;

enum { PT_MAX_SUBLAYER_SIZES = 4 };

typedef struct {
    char symbol;         /* Spells the kind in model.hybrid_layer_pattern and in checkpoints. */
    const char *module;  /* Starts the names of its tensors within a layer. */
    bool is_mixer;       /* It mixes tokens. Otherwise it stands in the place of a layer's MLP. */
    bool is_attention;   /* A mixer that is not attention is recurrent. */
    bool always_rotates; /* Otherwise attention follows model.position_embedding_type. */
    const char *present; /* The derived key that is on if some layer has this kind. */
    pt_sublayer_size sizes[PT_MAX_SUBLAYER_SIZES + 1]; /* They end in one without a key. */
} pt_kind_row;

extern const pt_kind_row pt_sublayer_kinds[PT_SUBLAYER_KINDS];

#define PT_FOR_SIZES(size, kind)                                                                   \
    for (const pt_sublayer_size *(size) = pt_sublayer_kinds[kind].sizes; (size)->key; (size)++)

/* Returns PT_SUBLAYER_KINDS if no kind has the symbol. */
pt_sublayer_kind pt_sublayer_kind_of(char symbol);
bool pt_symbol_is_attention(char symbol);

/* Whether `n_ranks`, and `cp` context ranks for each, can split a size of this value. */
bool pt_size_splits(const pt_sublayer_size *size, double value, double n_ranks, double cp);

/* Whether the model's ranks along tp, cp, etp and ep can split every sublayer that it has. */
bool pt_layers_split(const pt_model_config *model);

/* Replaces each width that may shrink. `shrink` is also told how many ranks split it. */
void pt_layers_shrink(pt_model_config *model, int64_t shrink(int64_t width, int64_t n_ranks));

/* Leaves recurrent layers a few heads, which the model's tp and cp split as they did. */
void pt_layers_shrink_recurrent_heads(pt_model_config *model);

/* A number that two descriptors share only if they are equal. */
uint64_t pt_sublayer_identity(pt_sublayer sublayer);

/* These return NULL if the layer has no such sublayer. */
const pt_sublayer *pt_layer_mixer(const pt_layer *layer);
const pt_sublayer *pt_layer_attention(const pt_layer *layer);
const pt_sublayer *pt_layer_mlp(const pt_layer *layer);

bool pt_layer_has(const pt_layer *layer, pt_sublayer_kind kind);
bool pt_layers_have(const pt_model_config *model, pt_sublayer_kind kind);

/* The sublayers of each depth of multi-token prediction. */
pt_layer pt_prediction_layer(const pt_model_config *model);

/* A model's layers as text, which is how loading finds them and how checkpoints keep them. */
typedef struct {
    const char *symbols; /* A word for each layer, as in "*- *E". */
    /* A 1 for each layer whose attention has the window, or leaves out the model's RoPE, and a 0
     * for each other. NULL is the same as all zeros. */
    const char *windowed, *unrotated;
} pt_layers_text;

/* Sets model->layers. Returns false unless `text.symbols` spells model->num_layers layers. The
 * other two strings must have that length. */
bool pt_layers_from_text(pt_model_config *model, pt_arena *arena, pt_layers_text text);
pt_layers_text pt_layers_to_text(pt_arena *arena, const pt_model_config *model);

/* The symbols alone, with `separator` between layers. */
const char *pt_layers_spell(pt_arena *arena, const pt_model_config *model, const char *separator);
