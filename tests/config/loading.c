/* What the tests of the configuration share. */
#include "config/loading.h"

#include <stdlib.h>

#include "config/rule_cases.h"

loaded load_with(pt_config_request options, const char *file, const char *overrides)
{
    const char *files[] = {rule_cases_prepare(), file};
    options.files = files;
    options.n_files = file ? 2 : 1;
    if (overrides)
        options.overrides = split_overrides(overrides, &options.n_overrides);
    loaded result = {.rules = ""};
    result.config = pt_config_load(test_arena(), &options, &result.findings);
    for (int i = 0; i < result.findings.count; i++)
        result.rules = text_of("%s%s%s", result.rules, i ? " " : "", result.findings.items[i].rule);

    char *text;
    size_t bytes;
    FILE *out = open_memstream(&text, &bytes);
    pt_findings_print(&result.findings, out);
    fclose(out);
    result.printed = text_of("%s", text);
    free(text);
    return result;
}

loaded load(const char *overrides)
{
    return load_with((pt_config_request){0}, NULL, overrides);
}

loaded load_yaml(const char *yaml, const char *overrides)
{
    return load_with((pt_config_request){0}, write_text("user.yaml", yaml), overrides);
}

const pt_config *accepted(loaded result)
{
    cr_assert(result.config, "%s", result.printed);
    return result.config;
}

void expect_findings(loaded result, const char *rules, const char *printed_part)
{
    cr_expect(strcmp(result.rules, rules) == 0, "wanted \"%s\" with \"%s\", got:\n%s", rules,
              printed_part, result.printed);
    expect_contains(result.printed, printed_part);
}
