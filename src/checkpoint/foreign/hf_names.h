/* What Hugging Face models call our tensors. */
#pragma once

#include "families/family.h"
#include "layout/tensor.h"

/* A stored tensor that holds one run of a tensor's flat elements. */
typedef struct {
    const char *name; /* This is a bare name, as pt_hf_names_bare() returns. */
    int n_dims;
    int64_t shape[3]; /* The file has this shape. */
    bool transposed;
    int64_t count;
} pt_hf_part;

/* Writes the parts of `tensor` in order, or of one expert if it has them, and returns how many: 0
 * if the family has no such tensor. */
int pt_hf_names_parts(pt_hf_part parts[PT_MAX_SEGMENTS], pt_arena *arena, const pt_family *family,
                      const pt_tensor *tensor, int64_t expert);

/* Returns the one tensor in which transformers 5 can store all experts. It has no name unless
 * `tensor` holds experts' matrices. */
pt_hf_part pt_hf_names_fused_experts(pt_arena *arena, const pt_tensor *tensor);

/* Returns a stored name without any family's root, such as "model.", and without what PyTorch's
 * wrappers add. A family's own name for "mlp" becomes "mlp", as in transformers 5. */
const char *pt_hf_names_bare(pt_arena *arena, const char *name);

/* Returns the name under which the family's published models store a bare one. */
const char *pt_hf_names_stored(pt_arena *arena, const pt_family *family, const char *name);

/* Whether a bare name is a constant that older versions of transformers saved among the weights. */
bool pt_hf_names_is_stale(const char *name);

/* Returns the layer that a bare name belongs to, or -1. */
int64_t pt_hf_names_layer(const pt_family *family, const char *name);

#define PT_HF_HEAD "lm_head.weight"

/* Returns the bare name of the tensor that a tied PT_HF_HEAD repeats. */
const char *pt_hf_names_embedding(pt_arena *arena, const pt_family *family);
