/* The rule table: all that can be wrong with a configuration. */
#pragma once

#include "config/settings.h"

typedef enum {
    PT_REFUSE,
    PT_WARN,
    PT_UPSTREAM_LIMIT,   /* ptrain trains it and Megatron refuses it. */
    PT_REFUSE_TO_RUN,    /* `run` needs an input that `validate` can do without. */
    PT_UPSTREAM_REWRITE, /* Megatron changes it and ptrain need not: a warning under --megatron. */
} pt_rule_kind;

/* A finding of an earlier stage takes the kind of its id's first row. In `message` and `fix`, {key}
 * is the key's value, {*} lists those of `keys` that the user turned on, {divisors KEY} lists those
 * of a count of heads, and {nearest} offers sizes that work. */
typedef struct {
    const char *id;
    pt_rule_kind kind;
    bool (*broken)(pt_settings *s); /* NULL where an earlier stage reports it. */
    const char *keys, *message, *fix;

    /* The rule also guards against a damaged checkpoint. It must then read only recorded values,
     * and may never become stricter, since every released checkpoint has to open. */
    bool checks_records;
} pt_rule;

/* The table's parts, each ending in a row without an id. */
extern const pt_rule pt_model_rules[], pt_block_rules[], pt_recurrent_rules[],
    pt_prediction_rules[], pt_latent_rules[], pt_expert_rules[], pt_mesh_rules[],
    pt_pipeline_rules[], pt_sharding_rules[], pt_optimizer_rules[], pt_precision_rules[],
    pt_quantised_rules[], pt_graph_rules[], pt_checkpoint_rules[], pt_example_rules[],
    pt_run_rules[], pt_speed_rules[], pt_peft_rules[];

/* The parts in bridge/, on what only Megatron refuses or rewrites. A limit's message begins with
 * "Megatron" and its fix with "For Megatron,", so that a warning can say first that ptrain accepts
 * the setting. */
extern const pt_rule pt_model_limits[], pt_mesh_limits[], pt_precision_limits[],
    pt_sharding_limits[], pt_rewrite_rules[];

/* Iterates over the whole table. NULL gives the first rule, and the last rule gives NULL. */
const pt_rule *pt_rule_after(const pt_rule *rule);

/* The first row with this id, or NULL. */
const pt_rule *pt_rule_find(const char *id);
