/* Matches the tensors and the targets of a PEFT folder with a model's adapters. It reads headers
 * only. */
#pragma once

#include "checkpoint/adapters/peft_modules.h"

typedef struct {
    pt_peft_modules modules;
    const pt_stored_tensor **stored; /* Shape: (modules, 2), with A before B. */
    /* Unless NULL, the base's output layer, which PEFT saves beside an adapter on it. */
    const pt_stored_tensor *head;
} pt_peft_match;

/* Finds each of the model's adapters in peft.adapter_path. A missing, extra or misshapen tensor is
 * an error that names it, as is a module with another rank or scale. `out` lives in `arena`. */
pt_status pt_peft_match_open(pt_peft_match *out, pt_arena *arena, const pt_config *config,
                             const pt_model *model, pt_error *err);

/* Serves as a request's match_adapters. */
pt_status pt_peft_match_targets(const char **targets, pt_arena *arena, const pt_config *config,
                                pt_error *err);
