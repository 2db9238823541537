/* Runs the stages of loading, walks the rule table, and fills the typed configuration. */
#include "config/load.h"

#include <assert.h>
#include <string.h>

#include "base/random.h"
#include "config/layers.h"
#include "config/pipeline.h"
#include "config/rules/mesh_sizes.h"
#include "config/rules/rules.h"
#include "config/schema/fields.h"
#include "config/words.h"

static const pt_rule *find_rule(const char *id)
{
    for (const pt_rule *rule = pt_rule_after(NULL); rule; rule = pt_rule_after(rule))
        if (strcmp(rule->id, id) == 0)
            return rule;
    return NULL;
}

bool pt_config_has_rule(const char *id)
{
    return find_rule(id) != NULL;
}

static const char *keys_turned_on(pt_settings *s, const char *keys)
{
    const char *list = "";
    for (char *rest = FORMAT("%s", keys); rest;) {
        const char *key = strsep(&rest, " ");
        if (pt_settings_turned_on(s, key))
            list = FORMAT("%s%s%s=%s", list, *list ? ", " : "", key,
                          pt_tree_text(s->arena, pt_settings_leaf(s, key)));
    }
    return list;
}

static const char *fill_in(pt_settings *s, const pt_rule *rule, const char *template)
{
    char *rest = FORMAT("%s", template);
    const char *text = strsep(&rest, "{");
    while (rest) {
        const char *key = strsep(&rest, "}");
        const char *value = *key == '*' ? keys_turned_on(s, rule->keys)
                            : strcmp(key, "nearest") == 0
                                ? pt_nearest_sizes(s)
                                : pt_settings_show(s, key, pt_settings_read(s, key));
        text = FORMAT("%s%s%s", text, value, strsep(&rest, "{"));
    }
    return text;
}

/* Gives the finding its severity. Returns false for a warning that the user does not want. */
static bool grade(pt_settings *s, const pt_rule *rule, pt_finding *finding)
{
    const pt_config_request *request = s->request;
    assert(rule);
    if (rule->kind == PT_UPSTREAM_REWRITE && !request->megatron && !request->all_warnings)
        return false;
    bool refused = rule->kind == PT_REFUSE ||
                   (rule->kind == PT_UPSTREAM_LIMIT && request->megatron) ||
                   (rule->kind == PT_REFUSE_TO_RUN && request->will_run);
    bool ignored = false;
    for (int k = 0; k < request->n_ignored_rules; k++)
        ignored |= strcmp(request->ignored_rules[k], rule->id) == 0;
    finding->severity = refused || request->strict ? PT_ERROR : PT_WARNING;
    if (rule->kind == PT_UPSTREAM_LIMIT && finding->severity == PT_WARNING) {
        finding->message = FORMAT("ptrain accepts this, but %s", finding->message);
        finding->fix = FORMAT("Nothing needs to change for ptrain. %s", finding->fix);
    }
    return refused || !ignored;
}

static void grade_from(pt_settings *s, int first)
{
    pt_findings *findings = s->findings;
    int kept = first;
    for (int i = first; i < findings->count; i++)
        if (grade(s, find_rule(findings->items[i].rule), &findings->items[i]))
            findings->items[kept++] = findings->items[i];
    findings->count = kept;
}

/* A refusal that names an unsupported key says more than that the key is unsupported. */
static void drop_unsupported(pt_settings *s, const pt_rule *rule)
{
    pt_findings *findings = s->findings;
    int kept = 0;
    for (int i = 0; i < findings->count; i++) {
        const pt_finding *f = &findings->items[i];
        if (strcmp(f->rule, "unsupported") != 0 || !pt_words_have(rule->keys, f->keys[0]))
            findings->items[kept++] = *f;
    }
    findings->count = kept;
}

static void walk_rules(pt_settings *s)
{
    pt_value *skipped = pt_settings_at(s, "skipped_rules");
    *skipped = (pt_value){.set = true, .text = "imported-model"};
    for (const pt_rule *rule = pt_rule_after(NULL); rule; rule = pt_rule_after(rule)) {
        s->read_doubt = false;
        bool broken = rule->broken && rule->broken(s);
        if (s->read_doubt && !strstr(FORMAT(" %s,", skipped->text), FORMAT(" %s,", rule->id)))
            skipped->text = FORMAT("%s, %s", skipped->text, rule->id);
        if (broken && !s->read_doubt) {
            if (rule->kind == PT_REFUSE)
                drop_unsupported(s, rule);
            pt_settings_report(s, rule->id, rule->keys, NULL, fill_in(s, rule, rule->message),
                               fill_in(s, rule, rule->fix));
            if (!grade(s, rule, &s->findings->items[s->findings->count - 1]))
                s->findings->count--;
        }
    }
}

static const pt_config *typed_config(pt_settings *s)
{
    pt_config *config = pt_fields_fill(s->arena, s->values);
    pt_layers_describe(s, &config->model);
    config->model.chunk_layers = pt_pipeline_split(s);
    config->optimizer.param_groups = s->param_groups;
    config->optimizer.n_param_groups = s->n_param_groups;
    config->cluster = s->cluster;
    return config;
}

const pt_config *pt_settings_load(pt_settings *s)
{
    pt_findings *findings = s->findings;
    s->values = PT_NEW(s->arena, pt_value, pt_schema_count);
    bool whole = pt_settings_merge(s);
    pt_settings_bind(s);
    pt_settings_check_folders(s);
    pt_settings_read_cluster(s);
    pt_settings_read_param_groups(s);
    if (whole)
        pt_settings_resolve(s);
    grade_from(s, 0);
    if (whole)
        walk_rules(s);
    if (pt_findings_count(findings, PT_ERROR) || s->model_unseen)
        return NULL;

    const pt_config *config = typed_config(s);
    int n_graded = findings->count;
    pt_settings_check_param_groups(s, config);
    grade_from(s, n_graded);
    return pt_findings_count(findings, PT_ERROR) ? NULL : config;
}

const pt_config *pt_config_load(pt_arena *arena, const pt_config_request *request,
                                pt_findings *findings)
{
    return pt_settings_load(
        &(pt_settings){.arena = arena, .request = request, .findings = findings});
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
