/* What a command asks of loading: the inputs, and how strictly to judge them. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "config/config.h"

typedef struct {
    const char *folder; /* Where the prepared examples lie. */
    int64_t n_examples[PT_SPLIT_COUNT];
    bool is_unknown; /* The command does without the count. */
} pt_counted_examples;

typedef struct {
    const char *const *files; /* These are merged from left to right. */
    int n_files;
    const char *const *overrides; /* Each KEY=VALUE applies after the files. */
    int n_overrides;
    int world_size; /* 0 picks the smallest that the layout fits. */
    bool will_run;  /* Inputs must exist; otherwise a path that cannot be seen is a warning. */
    bool megatron;  /* What only Megatron refuses is an error. */
    bool strict;    /* Warnings are errors. */
    const char *const *ignored_rules;
    int n_ignored_rules;
    const char *yaml;        /* Unless NULL, the text of a file that comes before the others. */
    const char *config_json; /* Unless NULL, replaces the imported model's config.json. */

    /* Whether group `index` of optimizer.param_groups is the first to match some tensor. The model
     * knows, and lies above this layer. NULL leaves the groups unchecked. */
    bool (*group_is_used)(const pt_config *config, int index);

    /* Whether the model has any adapter. NULL leaves their targets unchecked. */
    bool (*has_adapters)(const pt_config *config);

    /* Prepares and counts fine-tuning's rows, or counts a stream's samples. NULL leaves them
     * uncounted, and a length in epochs at one update. */
    pt_status (*count_examples)(pt_counted_examples *out, pt_arena *arena, const pt_config *config,
                                pt_error *err);

    /* Checks the tensors of peft.adapter_path against the model's adapters. Unless `targets` is
     * NULL, it first sets that to the folder's targets, in `arena`. NULL does neither. */
    pt_status (*match_adapters)(const char **targets, pt_arena *arena, const pt_config *config,
                                pt_error *err);

    bool all_warnings; /* Includes the warnings that only `megatron` gives. */
} pt_config_request;
