/* Finds the Hugging Face model that computes what a run trained. */
#pragma once

#include "checkpoint/foreign/hf_predictors.h"
#include "model/model.h"

typedef struct {
    const pt_family *family;
    const char *config_json;
    const pt_config *run;
    const pt_config *config; /* Importing `config_json` gives this. */

    pt_hf_predictors predictors; /* Those that the export holds. */

    /* Their blocks correspond one to one, except that the exported model may lack the last ones,
     * of multi-token prediction. It may have more tensors, which are 0. */
    pt_model trained, exported;
} pt_hf_form;

/* `imported` is the config.json that the run started from, or NULL. The
 * result lives in `arena`. If there is no such model, the error names each key in the way. */
pt_status pt_hf_form_find(pt_hf_form *out, pt_arena *arena, const pt_config *run,
                          const json_t *imported, pt_hf_predictors predictors, pt_dtype dtype,
                          pt_error *err);
