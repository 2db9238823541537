/* Runs the stages of loading, walks the rule table, and fills the typed configuration. */
#include "config/load.h"

#include <string.h>

#include "base/random.h"
#include "config/import/peft_folder.h"
#include "config/layers.h"
#include "config/pipeline.h"
#include "config/rules/rules.h"
#include "config/rules/walk.h"
#include "config/schema/fields.h"

bool pt_config_has_rule(const char *id)
{
    return pt_rule_find(id) != NULL;
}

static const pt_config *typed_config(pt_settings *s)
{
    pt_config *config = pt_fields_fill(s->arena, s->values);
    pt_layers_describe(s, &config->model);
    config->model.chunk_layers = pt_pipeline_split(s);
    config->optimizer.param_groups = s->param_groups;
    config->optimizer.n_param_groups = s->n_param_groups;
    config->cluster = s->cluster;
    config->dataset.prepared = s->counted ? s->counted->folder : NULL;
    return config;
}

/* The stages after merging. `whole` says that every file could be read. */
static const pt_config *judge(pt_settings *s, bool whole)
{
    pt_findings *findings = s->findings;
    pt_settings_bind(s);
    pt_settings_check_folders(s);
    pt_settings_read_cluster(s);
    pt_settings_read_param_groups(s);
    if (whole)
        pt_settings_resolve(s);
    pt_rules_grade_from(s, 0);
    if (whole)
        pt_rules_walk(s);
    if (pt_findings_count(findings, PT_ERROR) || s->model_unseen)
        return NULL;

    const pt_config *config = typed_config(s);
    int n_graded = findings->count;
    if (pt_settings_match_adapters(s, config))
        config = typed_config(s);
    pt_settings_check_param_groups(s, config);
    pt_settings_check_targets(s, config);
    pt_rules_grade_from(s, n_graded);
    return pt_findings_count(findings, PT_ERROR) ? NULL : config;
}

static bool needs_counting(const pt_config *config)
{
    return config->dataset.has_examples ? !config->dataset.mock_examples
                                        : config->train.num_epochs > 0;
}

static void refuse_count(pt_settings *s, const pt_config *config, const pt_error *err)
{
    if (config->dataset.has_examples)
        pt_settings_report(s, "rows", "dataset.dataset_root", NULL, FORMAT("%s", err->message),
                           "docs/rows.md describes the rows, and docs/fine-tuning.md their cache.");
    else
        pt_settings_report(s, "length", "train.num_epochs", NULL, FORMAT("%s", err->message),
                           "Correct the data, whose samples train.num_epochs has to count.");
    pt_rules_grade_from(s, s->findings->count - 1);
}

/* The data is counted only once nothing else is wrong, and the settings are then judged again with
 * that count. The files are not merged again, since one may be a pipe. */
const pt_config *pt_settings_load(pt_settings *s)
{
    s->values = PT_NEW(s->arena, pt_value, pt_schema_count);
    bool whole = pt_settings_merge(s);
    pt_settings merged = *s;
    pt_findings of_merging = {0};
    for (int i = 0; i < s->findings->count; i++)
        *PT_PUSH(s->arena, of_merging.items, of_merging.count) = s->findings->items[i];
    const pt_config *config = judge(s, whole);
    if (!config || !s->request->count_examples || !needs_counting(config))
        return config;

    pt_counted_examples *counted = PT_NEW(s->arena, pt_counted_examples, 1);
    pt_error err;
    if (s->request->count_examples(counted, s->arena, config, &err) != PT_OK) {
        refuse_count(s, config, &err);
        return NULL;
    }
    if (counted->is_unknown)
        return config;
    *s = merged;
    *s->findings = of_merging;
    s->values = PT_NEW(s->arena, pt_value, pt_schema_count);
    s->counted = counted;
    return judge(s, whole);
}

const pt_config *pt_config_load(pt_arena *arena, const pt_config_request *request,
                                pt_findings *findings)
{
    return pt_settings_load(
        &(pt_settings){.arena = arena, .request = request, .findings = findings});
}

void pt_config_report(pt_arena *arena, const pt_config_request *request, pt_findings *findings,
                      pt_finding finding)
{
    *PT_PUSH(arena, findings->items, findings->count) = finding;
    pt_rules_grade_from(&(pt_settings){.arena = arena, .request = request, .findings = findings},
                        findings->count - 1);
}

bool pt_config_sees_data(const pt_config *config)
{
    return !config->values[pt_schema_find("unseen_data") - pt_schema].set &&
           !config->values[pt_schema_find("unseen_rows") - pt_schema].set;
}

static uint64_t hash_number(uint64_t hash, double number)
{
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return pt_random_at(hash, bits);
}

uint64_t pt_config_fingerprint(const pt_config *config)
{
    uint64_t hash = 0;
    for (const pt_key *key = pt_schema; key < pt_schema + pt_schema_count; key++) {
        if (key->offset == PT_NO_FIELD)
            continue;
        const void *field = (const char *)config + key->offset;
        uint64_t bits = 0;
        if (!pt_key_is_text(key))
            memcpy(&bits, field, key->bytes);
        else if (*(const char *const *)field)
            bits = pt_random_named(0, *(const char *const *)field);
        hash = pt_random_at(hash, bits);
    }
    for (int i = 0; i < config->cluster.n_groups; i++) {
        const pt_group_options *group = &config->cluster.groups[i];
        hash = pt_random_named(pt_random_named(hash, group->name),
                               group->net_name ? group->net_name : "");
        hash = pt_random_at(pt_random_at(hash, group->min_ctas), group->max_ctas);
    }
    const pt_model_config *model = &config->model;
    for (const pt_layer *l = model->layers; l < model->layers + model->num_layers; l++)
        for (int i = 0; i < l->n_sublayers; i++)
            hash = pt_random_at(pt_random_at(hash, i), pt_sublayer_identity(l->sublayers[i]));
    for (int64_t c = 0;
         c < model->pipeline_model_parallel_size * model->virtual_pipeline_model_parallel_size; c++)
        hash = pt_random_at(hash, model->chunk_layers[c]);
    for (int i = 0; i < config->optimizer.n_param_groups; i++) {
        const pt_param_group *group = &config->optimizer.param_groups[i];
        hash = pt_random_named(hash, group->match);
        hash = hash_number(hash_number(hash, group->lr_mult), group->wd_mult);
    }
    for (int i = 0; i < PT_SPLIT_COUNT; i++)
        hash = hash_number(hash, config->dataset.split[i]);
    return hash;
}
