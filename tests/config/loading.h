/* Loads the rule cases' base configuration with changes. */
#pragma once

#include "config/load.h"
#include "config/sublayers.h"
#include "support/files.h"

typedef struct {
    const pt_config *config;
    pt_findings findings;
    const char *printed;
    const char *rules; /* Of the findings, separated by spaces. */
} loaded;

/* `file`, if any, is merged over the base. Overrides are separated by spaces. */
loaded load_with(pt_config_request options, const char *file, const char *overrides);
loaded load(const char *overrides);
loaded load_yaml(const char *yaml, const char *overrides);

/* Fails the test on an error. */
const pt_config *accepted(loaded result);
#define config_of(overrides) accepted(load(overrides))

void expect_findings(loaded result, const char *rules, const char *printed_part);

/* That it resolves to what the base does under `overrides`. */
void expect_same(loaded got, const char *overrides);

const char *repeated(const char *piece, int count);

/* Each layer's symbols of a pattern, with a space between layers. */
const char *layers_of(const pt_model_config *model);
/* The window and then a 1 for each layer that has it, as in "8 110"; or "". */
const char *windows_of(loaded result);
void expect_routing(const pt_model_config *model, pt_routing want);
void expect_yarn(const pt_model_config *model, pt_yarn_config want);
