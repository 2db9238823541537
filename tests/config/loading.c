/* What the tests of the configuration share. */
#include "config/loading.h"

#include <stdlib.h>

#include "config/rule_cases.h"
#include "model/model.h"

loaded load_with(pt_config_request options, const char *file, const char *overrides)
{
    const char *files[] = {rule_cases_prepare(), file};
    options.files = files;
    options.has_adapters = pt_model_has_adapters;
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
    /* Most tests leave the precision at fp32. */
    const char *ignored = "slow-on-gpu";
    return load_with((pt_config_request){.ignored_rules = &ignored, .n_ignored_rules = 1}, NULL,
                     overrides);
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

const char *layers_of(const pt_model_config *model)
{
    return pt_layers_spell(test_arena(), model, " ");
}

static const char *routing_text(pt_routing r)
{
    return text_of("{%d %d %d %d %d %d %g}", r.function, r.top_k, r.n_groups, r.top_groups,
                   r.group_best, r.normalised, r.scale);
}

const char *windows_of(loaded result)
{
    const pt_model_config *model = &accepted(result)->model;
    return model->window ? text_of("%d %s", (int)model->window,
                                   pt_layers_to_text(test_arena(), model).windowed)
                         : "";
}

void expect_routing(const pt_model_config *model, pt_routing want)
{
    expect_contains(routing_text(model->moe.routing), routing_text(want));
}

static const char *yarn_text(pt_yarn_config y)
{
    return text_of("{%g %g %g %d %d %.12f}", y.factor, y.beta_fast, y.beta_slow,
                   (int)y.original_context, y.rounds_range, y.amplitude);
}

void expect_yarn(const pt_model_config *model, pt_yarn_config want)
{
    expect_contains(yarn_text(model->yarn), yarn_text(want));
}

void expect_same(loaded got, const char *overrides)
{
    cr_expect_eq(pt_config_fingerprint(accepted(got)), pt_config_fingerprint(config_of(overrides)),
                 "differs from %s", overrides);
}

const char *repeated(const char *piece, int count)
{
    char *text = PT_NEW(test_arena(), char, strlen(piece) * count + 1), *end = text;
    for (int i = 0; i < count; i++)
        end = stpcpy(end, piece);
    return text;
}
