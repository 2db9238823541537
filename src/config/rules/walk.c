#include "config/rules/walk.h"

#include <assert.h>
#include <string.h>

#include "config/rules/mesh_sizes.h"
#include "config/rules/rules.h"
#include "config/words.h"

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

static const char *divisors_of(pt_settings *s, const char *key)
{
    const char *list = "1";
    int count = (int)pt_settings_read(s, key)->number;
    for (int divisor = 2; divisor <= count; divisor++)
        if (count % divisor == 0)
            list = FORMAT("%s%s%d", list, divisor < count ? ", " : " or ", divisor);
    return list;
}

/* Returns what stands for the text between a pair of braces. */
static const char *expand(pt_settings *s, const pt_rule *rule, const char *name)
{
    static const char divisors[] = "divisors ";
    if (*name == '*')
        return keys_turned_on(s, rule->keys);
    if (strcmp(name, "nearest") == 0)
        return pt_nearest_sizes(s);
    if (strncmp(name, divisors, strlen(divisors)) == 0)
        return divisors_of(s, name + strlen(divisors));
    return pt_settings_show(s, name, pt_settings_read(s, name));
}

static const char *fill_in(pt_settings *s, const pt_rule *rule, const char *template)
{
    char *rest = FORMAT("%s", template);
    const char *text = strsep(&rest, "{");
    while (rest) {
        const char *key = strsep(&rest, "}");
        const char *value = expand(s, rule, key);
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

void pt_rules_grade_from(pt_settings *s, int first)
{
    pt_findings *findings = s->findings;
    int kept = first;
    for (int i = first; i < findings->count; i++)
        if (grade(s, pt_rule_find(findings->items[i].rule), &findings->items[i]))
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

void pt_rules_walk(pt_settings *s)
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

const char *pt_rules_check_record(pt_settings *s)
{
    for (const pt_rule *rule = pt_rule_after(NULL); rule; rule = pt_rule_after(rule))
        if (rule->checks_records && rule->broken(s))
            return FORMAT("%s [%s]", fill_in(s, rule, rule->message), rule->id);
    return NULL;
}
