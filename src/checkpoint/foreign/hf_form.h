/* Finds the Hugging Face model that computes what a run trained. */
#pragma once

#include "families/family.h"
#include "model/model.h"

typedef struct {
    const pt_family *family;
    const char *config_json;
    const pt_config *run;
    const pt_config *config; /* Importing `config_json` gives this. */

    /* Their blocks correspond one to one. The exported model may have more tensors, which are 0. */
    pt_model trained, exported;
} pt_hf_form;

/* `imported` is the config.json that the run started from, or NULL. The result lives in `arena`. If
 * there is no such model, the error names each key in the way. */
pt_status pt_hf_form_find(pt_hf_form *out, pt_arena *arena, const pt_config *run,
                          const json_t *imported, pt_dtype dtype, pt_error *err);
