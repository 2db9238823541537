/* What Hugging Face models call our tensors. */
#pragma once

#include "families/family.h"
#include "layout/tensor.h"

/* A stored tensor that holds one run of a tensor's flat elements. */
typedef struct {
    const char *name; /* This is a bare name, as pt_hf_names_bare() returns. */
    int n_dims;
    int64_t shape[3]; /* The file has this shape. */
    int64_t count;

    /* The run is `n_matrices` of `rows` outputs by `cols` inputs. A vector has one column. */
    int64_t n_matrices, rows, cols;
    bool transposed; /* Each matrix is stored inputs by outputs. */

    /* Each matrix is stored as `n_groups` groups of rows. A group has an equal share of each
     * segment, so one group is our own order. */
    int64_t n_groups;
    int n_segments;
    int64_t segment_rows[PT_MAX_SEGMENTS];
} pt_hf_part;

/* Returns where one of our rows lies among the stored rows of its matrix. */
int64_t pt_hf_part_row(const pt_hf_part *part, int64_t row);

/* Returns how many lists of parts the tensor has: one for each expert, if those are stored one by
 * one, and otherwise one. */
int64_t pt_hf_names_runs(const pt_family *family, const pt_tensor *tensor);

/* Writes one list of the tensor's parts in order, and returns how many: 0 if the family has no such
 * tensor. */
int pt_hf_names_parts(pt_hf_part parts[PT_MAX_SEGMENTS], pt_arena *arena, const pt_family *family,
                      const pt_tensor *tensor, int64_t run);

/* Returns the depth of multi-token prediction that one of our tensors belongs to, from 0, or -1. */
int64_t pt_hf_names_depth(const pt_tensor *tensor);

/* The same for a bare name of a model with `n_layers`, and less than 0 outside those depths. */
int64_t pt_hf_names_stored_depth(const pt_family *family, int64_t n_layers, const char *name);

/* Some families store prediction layers after the decoder's `n_layers`, so the names of their parts
 * need this step. Any other name is returned as it is. */
const char *pt_hf_names_after_decoder(pt_arena *arena, const pt_family *family, int64_t n_layers,
                                      const char *name);

/* Returns the one tensor in which transformers 5 can store all experts. It has no name unless
 * `tensor` holds experts' matrices. */
pt_hf_part pt_hf_names_fused_experts(pt_arena *arena, const pt_family *family,
                                     const pt_tensor *tensor);

/* Returns a stored name without any family's root, such as "model.", and without what PyTorch's
 * wrappers add. A family's own name for "mlp" becomes "mlp", as in transformers 5. */
const char *pt_hf_names_bare(pt_arena *arena, const char *name);

/* Returns the name under which the family's published models store a bare one. */
const char *pt_hf_names_stored(pt_arena *arena, const pt_family *family, const char *name);

/* Whether a bare name is no weight of the language model: a constant that older versions of
 * transformers saved, or a tensor of a multimodal model's other parts. */
bool pt_hf_names_is_foreign(const pt_family *family, const char *name);

/* Returns the layer that a bare name belongs to, or -1. */
int64_t pt_hf_names_layer(const pt_family *family, const char *name);

#define PT_HF_HEAD "lm_head.weight"

/* Within a prediction layer, these are copies of the embedding and of the head. */
#define PT_HF_PREDICTOR_EMBEDDING "embed_tokens.weight"
#define PT_HF_PREDICTOR_HEAD "shared_head.head.weight"

/* Returns the bare name of the tensor that a tied PT_HF_HEAD repeats. */
const char *pt_hf_names_embedding(pt_arena *arena, const pt_family *family);
