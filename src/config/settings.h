/* The state that the stages of loading share: what was written, and each key's value so far.
 *
 * A value that was refused or is missing is in doubt, and so is all that is computed from it. A
 * rule that reads such a value is skipped, so one fault gives one finding and hides no other. */
#pragma once

#include "config/findings.h"
#include "config/request.h"
#include "config/schema/schema.h"
#include "config/yaml/tree.h"

struct pt_value {
    const pt_node *written; /* What the user wrote, or NULL. */
    bool set, in_doubt;
    bool is_cleared; /* The user wrote null. */
    double number;   /* A number, a flag, a choice's index, or the count of `numbers`. */
    double numbers[PT_MAX_NUMBERS]; /* A list of numbers, or the first of a list of choices. */
    int n_choices;                  /* The length of a list of choices. */
    const char *text;
};

typedef struct {
    pt_arena *arena;
    const pt_config_request *request;
    pt_findings *findings;
    pt_node *leaves; /* The merged files and overrides, with dotted keys. */
    int n_leaves;
    int n_sources;    /* How many files and overrides have been merged. */
    int n_references; /* How many ${...} references have been resolved. */
    pt_cluster_config cluster;
    pt_param_group *param_groups;
    int n_param_groups;
    const char *layer_symbols;       /* The kinds of each layer's sublayers, as in "*- *E". */
    const char *imported_experts;    /* A 1 for each imported layer with experts; or NULL. */
    const char *imported_delta_nets; /* A 1 for each with a gated delta net; or NULL. */
    const char *imported_windows;    /* A 1 for each with the sliding window; or NULL. */
    const char *imported_unrotated;  /* A 1 for each without RoPE; or NULL. */
    const int64_t *written_chunks;   /* Layers in each chunk of a layout or a pattern; or NULL. */
    const pt_value *before_mesh;     /* The values before the mesh, for trying other sizes. */
    const char *nearest;             /* Caches the advice on sizes that would work. */
    pt_value *values;                /* One for each row of pt_schema. */
    const pt_counted_examples *counted; /* NULL until the rows have been prepared. */
    bool read_doubt;   /* Whether a value in doubt was read since this was last cleared. */
    bool model_unseen; /* The folder to import is not on this machine. */
} pt_settings;

/* As pt_config_load(), but keeps the settings. The caller fills in their first three fields. */
const pt_config *pt_settings_load(pt_settings *s);

/* The stages of loading, in order. Merging returns false if a whole file could not be read. */
bool pt_settings_merge(pt_settings *s);
void pt_settings_bind(pt_settings *s);
void pt_settings_check_folders(pt_settings *s);
void pt_settings_read_cluster(pt_settings *s);
void pt_settings_read_param_groups(pt_settings *s);
void pt_settings_resolve(pt_settings *s);

/* The part of merging that resolves each ${...} within a leaf, in place. */
void pt_settings_interpolate(pt_settings *s, pt_node *leaf);

/* Refuses a parameter group that matches no tensor. It runs once nothing else is wrong. */
void pt_settings_check_param_groups(pt_settings *s, const pt_config *config);

/* Refuses an adapter's target that matches no linear layer. It too runs last. */
void pt_settings_check_targets(pt_settings *s, const pt_config *config);

/* The part of resolving for adapters. */
void pt_settings_resolve_peft(pt_settings *s);

/* The part of resolving for the architecture. */
void pt_settings_resolve_model(pt_settings *s);

/* The part of resolving that reads checkpoint.pretrained_checkpoint. */
void pt_settings_import(pt_settings *s);

/* The parts of resolving that depend on the kinds of layer. */
void pt_settings_resolve_attention(pt_settings *s);
void pt_settings_resolve_experts(pt_settings *s);
void pt_settings_resolve_recurrent(pt_settings *s);
void pt_settings_resolve_window(pt_settings *s);

/* The parts of resolving for the optimizer and for number formats. */
void pt_settings_resolve_optimizer(pt_settings *s);
void pt_settings_resolve_precision(pt_settings *s);

/* The part of resolving that looks for the data files. */
void pt_settings_resolve_sources(pt_settings *s);

/* The parts of resolving for fine-tuning's rows, and for batches and the run's length. */
void pt_settings_resolve_examples(pt_settings *s);
void pt_settings_resolve_batches(pt_settings *s);

/* The samples in `n_updates`: the last ones before sample `end`, or the run's first if that is 0.
 */
double pt_settings_samples_in(pt_settings *s, double n_updates, double end);

/* The part of resolving that depends on the sizes of the mesh. */
void pt_settings_resolve_mesh(pt_settings *s);

/* `key` must be a row of the schema. Reading notes doubt in `read_doubt`. */
pt_value *pt_settings_at(const pt_settings *s, const char *key);
const pt_value *pt_settings_read(pt_settings *s, const char *key);

/* Whether the key is set, or in doubt. This does not count as reading it. */
bool pt_settings_may_be_set(const pt_settings *s, const char *key);

/* Short forms for formulas, which name their settings `s`. An unset number is 0. */
#define GET(key) (pt_settings_read(s, key)->number)
#define ON(key) (GET(key) != 0)
#define IS_SET(key) (pt_settings_read(s, key)->set)
#define GET_OR(key, otherwise) (IS_SET(key) ? GET(key) : (otherwise))
#define WRITTEN(key) (pt_settings_read(s, key)->written != NULL)

/* A value for each row of pt_schema, set where its default is a constant. */
pt_value *pt_settings_defaults(pt_arena *arena);

/* Whether a key's range, such as "[0, 1)", has the number. */
bool pt_range_holds(const char *range, double number);

/* Gives `value` the meaning of `node`, or returns what `key` takes instead. */
const char *pt_settings_parse(pt_arena *arena, const pt_key *key, const pt_node *node,
                              pt_value *value);
const char *pt_settings_show(const pt_settings *s, const char *key, const pt_value *value);

/* What the user wrote for a key of any class, null included; or NULL. */
pt_node *pt_settings_leaf(const pt_settings *s, const char *key);
bool pt_settings_has_section(const pt_settings *s, const char *section);

/* Whether the key is written as anything but null, false, 0 or empty. */
bool pt_settings_turned_on(const pt_settings *s, const char *key);

/* Whether any of `keys`, separated by spaces, is written as something other than its default. */
bool pt_settings_changed(pt_settings *s, const char *keys);

/* Puts the unwritten keys within `outer` in doubt, because a refused input might have set them. */
void pt_settings_doubt_unwritten(pt_settings *s, const char *outer);

/* Adds a finding. `keys` are separated by spaces, or are the key of `at`. Without `at`, the finding
 * points to the first of them that was written. The rule table gives it its severity later. */
void pt_settings_report(pt_settings *s, const char *rule, const char *keys, const pt_node *at,
                        const char *message, const char *fix);

#define FORMAT(...) pt_arena_printf(s->arena, __VA_ARGS__)
