/* Reads the weights that a run starts from, wherever they are stored. A table with a row for each
 * token may have fewer rows there, and its new rows then start as the mean of the stored ones. A
 * new token's logit is thus the mean logit, which leaves the model's predictions nearly as they
 * were. */
#pragma once

#include "checkpoint/adapters/merged.h"
#include "checkpoint/adapters/peft_weights.h"

/* A source of weights. At most one member is set. */
typedef struct {
    pt_reader *saved;
    pt_base *base;
    pt_merged *merged;
    pt_peft_weights *peft;
} pt_weights;

/* It serves one thread. The caller sets the first two fields, and frees the arena. */
typedef struct {
    pt_weights from;
    const pt_config *config;
    pt_arena arena;
    const pt_tensor *averaged; /* The table whose mean row is known, or NULL. */
    float *mean;
} pt_weight_source;

bool pt_weight_source_has(const pt_weight_source *source, const pt_tensor *tensor);

/* Writes a box without gaps. Its values do not depend on how ranks divide the tensor. */
pt_status pt_weight_source_read(pt_weight_source *source, const pt_tensor *tensor, pt_box box,
                                float *values, pt_error *err);
