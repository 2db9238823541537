/* Finds the weight files of a Hugging Face folder. */
#pragma once

#include "base/safetensors.h"

#define PT_HF_SEEDED_ADVICE                                                                        \
    "To train its architecture from seeded weights, name it in model.hf_model_id instead."

/* Lists the tensors of model.safetensors, or else of every shard that the index names. */
pt_status pt_hf_folder_list(pt_stored_tensors *list, pt_arena *arena, const char *folder,
                            pt_error *err);

/* Whether a file of that name would lie inside its folder. It is judged by the name alone, since in
 * the hub's cache every file is a link that leads elsewhere. */
bool pt_hf_folder_contains(pt_arena *arena, const char *name);
