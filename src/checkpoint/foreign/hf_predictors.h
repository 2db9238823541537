/* Finds an imported model's layers of multi-token prediction that a run did not train. No
 * checkpoint holds them, so export takes them from the model's folder. */
#pragma once

#include "checkpoint/foreign/hf_stored.h"
#include "config/config.h"

typedef struct {
    pt_hf_part part;
    pt_hf_stored stored;
} pt_hf_passed;

typedef struct {
    int64_t n_trained, n_layers; /* The trained layers come first, and count among all. */
    pt_hf_passed *passed;        /* The tensors of the others. */
    int64_t n_passed;
} pt_hf_predictors;

/* `base` is the imported model's folder, or NULL. If it cannot be read, this warns and lists only
 * the trained layers. The result lives in `arena`. */
pt_hf_predictors pt_hf_predictors_find(pt_arena *arena, const pt_model_config *model,
                                       const char *base);
