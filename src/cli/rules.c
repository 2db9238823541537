/* ptrain rules: prints the rule table. */
#include "config/rules/rules.h"

#include <string.h>

#include "base/count.h"
#include "cli/commands.h"
#include "cli/listing.h"
#include "config/bridge/keys.h"

static const struct {
    const char *name, *heading, *meaning;
} kinds[] = {
    [PT_REFUSE] = {"error", "Errors", "The configuration is refused."},
    [PT_WARN] = {"warning", "Warnings", "The run goes ahead."},
    [PT_UPSTREAM_LIMIT] = {"upstream-limit", "Limits that only Megatron has",
                           "ptrain trains these settings, and Megatron refuses them. They are "
                           "warnings that do not stop a run, and errors under `--megatron`."},
    [PT_REFUSE_TO_RUN] = {"error-to-run", "Errors that only stop a run",
                          "`run` refuses these, and `validate` only warns."},
    [PT_UPSTREAM_REWRITE] = {"upstream-rewrite", "Settings that only Megatron rewrites",
                             "Megatron changes these settings silently, and ptrain does not. They "
                             "are reported only under `--megatron`, as warnings."},
};

static const char legend[] =
    "In a finding, `{key}` is that key's value, `{*}` lists the keys that are turned on, and\n"
    "`{nearest}` and `{divisors key}` offer sizes that work. A rule that reads a refused value "
    "waits until it is fixed.";

static json_t *rules_json(pt_arena *arena)
{
    json_t *list = json_array();
    for (const pt_rule *rule = pt_rule_after(NULL); rule; rule = pt_rule_after(rule)) {
        json_t *keys = json_array();
        for (char *rest = rule->keys ? pt_arena_printf(arena, "%s", rule->keys) : NULL; rest;)
            json_array_append_new(keys, json_string(strsep(&rest, " ")));
        json_array_append_new(list, json_pack("{ss ss so ss? ss?}", "rule", rule->id, "kind",
                                              kinds[rule->kind].name, "keys", keys, "message",
                                              rule->message, "fix", rule->fix));
    }
    return json_pack("{ss so}", "megatron", PT_MEGATRON_VERSION, "rules", list);
}

static void print_text(void)
{
    for (int kind = 0; kind < PT_LENGTH(kinds); kind++)
        printf("%s: %s\n", kinds[kind].name, kinds[kind].meaning);
    printf("%s\n\n", legend);
    for (const pt_rule *rule = pt_rule_after(NULL); rule; rule = pt_rule_after(rule)) {
        printf("%-26s %-16s %s\n", rule->id, kinds[rule->kind].name,
               rule->message ? rule->message : "");
        if (rule->fix)
            printf("    fix: %s\n", rule->fix);
    }
}

static void print_markdown(void)
{
    printf("# Rules\n\nGenerated from `ptrain rules` by `scripts/reference`. That command also "
           "prints each fix.\nThe upstream is %s.\n\n%s\n",
           PT_MEGATRON_VERSION, legend);
    for (pt_rule_kind kind = 0; kind < PT_LENGTH(kinds); kind++) {
        printf("\n## %s\n\n%s\n\n| Rule | Finding |\n|---|---|\n", kinds[kind].heading,
               kinds[kind].meaning);
        for (const pt_rule *rule = pt_rule_after(NULL); rule; rule = pt_rule_after(rule)) {
            if (rule->kind != kind)
                continue;
            printf("| `%s` |", rule->id);
            pt_listing_print_cell(rule->message ? rule->message : "");
            putchar('\n');
        }
    }
}

pt_status pt_command_rules(pt_arena *arena, const pt_args *args)
{
    if (args->form == PT_AS_JSON)
        pt_listing_print_json(rules_json(arena));
    else if (args->form == PT_AS_MARKDOWN)
        print_markdown();
    else
        print_text();
    return PT_OK;
}
