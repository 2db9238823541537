/* The manual against the tables. */
#include "config/rules.h"
#include "support/files.h"

#define MANUAL SOURCE_ROOT "/docs/configuration.md"

Test(manual, names_every_honoured_key_under_its_section)
{
    const char *page = read_file(MANUAL, NULL);
    for (const pt_key *key = pt_schema; key < pt_schema + pt_schema_count; key++) {
        if (!key->help)
            continue;
        char *name = text_of("%s", key->name);
        const char *start = strstr(page, text_of("\n### %s\n", strsep(&name, ".")));
        const char *found = start ? strstr(start, text_of("`%s`", name)) : NULL;
        bool in_section = found && found < strstr(start + 1, "\n#");
        cr_expect(in_section || strstr(page, text_of("`%s`", key->name)), "%s", key->name);
    }
}

Test(manual, names_every_rule)
{
    const char *rules = strstr(read_file(MANUAL, NULL), "\n## Rules\n");
    cr_assert(rules);
    for (const pt_rule *rule = pt_rule_after(NULL); rule; rule = pt_rule_after(rule))
        cr_expect(strstr(rules, text_of("`%s`", rule->id)), "%s", rule->id);
}
