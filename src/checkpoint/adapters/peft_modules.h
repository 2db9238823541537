/* How PEFT lays our adapters out over a Hugging Face model's modules.
 *
 * A module has one pair of factors. An adapter that spans several modules repeats its A in each,
 * and several adapters within one module make a pair of their summed rank, whose B is block
 * diagonal. Stacked experts have one pair for all: A is (experts·rank, inputs) by expert, and B is
 * (outputs, rank·experts) with the experts innermost. */
#pragma once

#include "checkpoint/foreign/hf_tensors.h"

/* PEFT's names for tensors start with this, before the model's own. */
#define PT_PEFT_PREFIX "base_model.model."

typedef struct {
    /* The bare name by which PEFT targets it: a module's, or else a parameter's. */
    const char *target;
    bool is_parameter;
    const char *factors; /* The bare name that ".lora_A.weight" and ".lora_B.weight" follow. */

    const pt_tensor *weight;
    pt_hf_source source;  /* The stored form of its matrices. */
    int64_t first_expert; /* It has source.part.n_matrices of them. */
    pt_range rows;        /* Its rows within one of our matrices. */

    const pt_tensor *adapters[PT_MAX_SEGMENTS]; /* The A of each that adds to those rows. */
    int n_adapters;
} pt_peft_module;

typedef struct {
    pt_peft_module *items; /* Those of one weight lie together, in the order of its rows. */
    int64_t count;
} pt_peft_modules;

typedef struct {
    const pt_family *family;
    const pt_hf_form *form; /* Unless NULL, the base is this form's export of the model. */
    bool lists_each_expert; /* Each expert is a module, as before transformers 5. */
} pt_peft_layout;

/* Lists the modules that have adapters, in `arena`. transformers has none for multi-token
 * prediction, so the adapters there are left out. */
pt_peft_modules pt_peft_modules_list(pt_arena *arena, const pt_model *model, pt_peft_layout layout);

/* Lists every module that could have one, with a canonical adapter of its own. */
pt_peft_modules pt_peft_modules_possible(pt_arena *arena, const pt_config *config,
                                         pt_peft_layout layout);

int64_t pt_peft_module_rank(const pt_peft_module *module);

/* The lora_alpha that gives the module's adapters their scale at its rank. */
double pt_peft_module_alpha(const pt_peft_module *module, const pt_peft_config *peft);

/* Describes the module's A or B as PEFT stores it, with a bare name. */
pt_hf_part pt_peft_module_part(pt_arena *arena, const pt_peft_module *module, pt_factor factor);

/* Builds that tensor whole from our factors. `out` has room for the part's count. */
pt_status pt_peft_module_assemble(const pt_peft_module *module, pt_factor factor, pt_hf_values from,
                                  float *out, pt_error *err);

/* One of the things that a list of targets chooses among. */
enum { PT_PEFT_NAME_LEVELS = 3 };
typedef struct {
    /* From the name that covers most to the thing's own path. Any but the last may be NULL. */
    const char *names[PT_PEFT_NAME_LEVELS];
    bool is_chosen;
} pt_peft_choice;

/* Returns a JSON list of the broadest names that cover the chosen things and no others. */
json_t *pt_peft_shortest_names(const pt_peft_choice *choices, int64_t count);
