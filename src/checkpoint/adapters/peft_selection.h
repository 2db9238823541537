/* Reads, as PEFT does, which modules an adapter_config.json adapts, and at what rank and alpha. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/arena.h"
#include "base/error.h"

/* A field of the wrong kind, or a regular expression that cannot be matched, selects nothing and
 * leaves its cause in `fault`. */
typedef struct {
    pt_arena *arena;
    const json_t *config;
    pt_fault fault;
} pt_peft_selection;

/* Each `path` is a whole one, such as "model.layers.0.self_attn.q_proj". */
bool pt_peft_selects_module(pt_peft_selection *s, const char *path, bool is_head);
bool pt_peft_selects_parameter(pt_peft_selection *s, const char *path);

/* Returns the number that `field`, which is rank_pattern or alpha_pattern, gives the path. */
double pt_peft_pattern_value(pt_peft_selection *s, const char *field, const char *path,
                             double otherwise);
