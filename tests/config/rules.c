/* The rule table against its cases, and how findings are graded and printed. */
#include <fnmatch.h>
#include <jansson.h>

#include "config/loading.h"
#include "config/rule_cases.h"
#include "config/rules/rules.h"

static loaded load_case(const rule_case *c, const char *overrides, bool megatron, bool strict)
{
    /* Only a world that follows from the keys can be too large. */
    int world_size = strcmp(c->rule, "sizes") == 0 ? 0 : c->world_size;
    /* A run finds these for itself. */
    bool will_run = !strstr("unseen-path ckpt-folder json-lines slow-on-gpu", c->rule);
    return load_with(
        (pt_config_request){
            .world_size = world_size, .will_run = will_run, .megatron = megatron, .strict = strict},
        NULL, overrides);
}

Test(rules, each_refused_case_breaks_its_rule_alone)
{
    for (const rule_case *c = rule_cases; c < rule_cases + n_rule_cases; c++) {
        loaded result = load_case(c, c->refused, true, true);
        cr_assert(strcmp(result.rules, c->rule) == 0, "%s: %s", c->refused, result.printed);
        const pt_finding *finding = result.findings.items;
        cr_expect(!result.config && finding->severity == PT_ERROR, "%s", c->refused);
        cr_expect(finding->n_keys && *finding->fix && finding->file, "%s", result.printed);
    }
}

Test(rules, no_neighbour_gets_a_finding)
{
    for (const rule_case *c = rule_cases; c < rule_cases + n_rule_cases; c++) {
        loaded result = load_case(c, c->neighbour, true, false);
        /* Some pass in Megatron only because it clears a flag. */
        bool is_cleared =
            !fnmatch("v[12]-flags", result.rules, 0) && strcmp(result.rules, c->rule) != 0;
        cr_expect(result.config && (!*result.rules || is_cleared), "%s: %s", c->neighbour,
                  result.printed);
    }
}

static bool came_from(const pt_finding *finding, const pt_rule *rule)
{
    const char *pattern = "";
    for (char *rest = text_of("%s", rule->broken ? rule->message : "*"); rest; strsep(&rest, "}")) {
        const char *words = strsep(&rest, "{");
        pattern = text_of("%s%s%s", pattern, words, rest ? "*" : "");
    }
    return strcmp(finding->rule, rule->id) == 0 && fnmatch(pattern, finding->message, 0) == 0;
}

Test(rules, every_row_has_a_case_and_is_graded_by_its_kind)
{
    for (const pt_rule *rule = pt_rule_after(NULL); rule; rule = pt_rule_after(rule)) {
        /* One holds of every run, as the tests of sharding show. Those of the start need a saved
         * run, which the tests of validate have. */
        bool covered = strcmp(rule->id, "v2-no-sync") == 0 || !fnmatch("start*", rule->id, 0);
        for (const rule_case *c = rule_cases; c < rule_cases + n_rule_cases; c++) {
            if (strcmp(c->rule, rule->id) != 0)
                continue;
            loaded plain = load_case(c, c->refused, false, false);
            loaded megatron = load_case(c, c->refused, true, false);
            cr_assert(megatron.findings.count, "%s", c->refused);
            if (!came_from(megatron.findings.items, rule))
                continue;
            covered = true;
            if (rule->kind == PT_UPSTREAM_REWRITE) {
                cr_expect(megatron.config && !plain.findings.count, "%s", rule->id);
                continue;
            }
            cr_assert(plain.findings.count, "%s", c->refused);
            cr_expect_eq(plain.findings.items->severity == PT_WARNING,
                         rule->kind == PT_WARN || rule->kind == PT_UPSTREAM_LIMIT, "%s", rule->id);
            cr_expect_eq(megatron.findings.items->severity == PT_WARNING, rule->kind == PT_WARN,
                         "%s", rule->id);
        }
        cr_expect(covered, "no case for %s: %s", rule->id, rule->broken ? rule->message : "");
    }
}

Test(rules, a_warning_of_megatrons_limits_says_first_that_ptrain_accepts_the_setting)
{
    for (const pt_rule *rule = pt_rule_after(NULL); rule; rule = pt_rule_after(rule))
        if (rule->kind == PT_UPSTREAM_LIMIT)
            cr_expect(!fnmatch("Megatron*", rule->message, 0) &&
                          !fnmatch("For Megatron, *", rule->fix, 0),
                      "%s: %s", rule->id, rule->message);

    const char *shorter = "dataset.seq_length=4";
    expect_findings(load(shorter), "seq-match",
                    "warning: ptrain accepts this, but Megatron refuses");
    expect_findings(load(shorter), "seq-match",
                    "fix: Nothing needs to change for ptrain. For Megatron,");
    expect_findings(load_with((pt_config_request){.megatron = true}, NULL, shorter), "seq-match",
                    "error: Megatron refuses");
}

Test(rules, the_guards_that_upstream_dropped_stay_dropped)
{
    const char *v2 =
        "ddp.use_megatron_fsdp=true ddp.megatron_fsdp_version=2 "
        "mixed_precision=bf16_mixed optimizer.clip_grad=1 "
        "optimizer.use_precision_aware_optimizer=true "
        "ddp.num_distributed_optimizer_instances=2 ddp.outer_dp_sharding_strategy=optim "
        "optimizer.optimizer_cuda_graph=true ddp.megatron_fsdp_main_grads_dtype=fp32 "
        "model.cuda_graph_impl=full_iteration rng.te_rng_tracker=true "
        "rerun_state_machine.check_for_nan_in_loss=false";
    expect_findings(load_with((pt_config_request){.world_size = 4, .megatron = true}, NULL, v2), "",
                    "");
}

Test(rules, independent_faults_all_come_at_once)
{
    expect_findings(load_with((pt_config_request){.world_size = 3}, NULL,
                              "optimizer.clip_gard=1 model.hidden_size=wide model.use_mup=true "
                              "rng.seed=[ optimizer.min_lr=1 model.num_query_groups=3"),
                    "yaml unknown-key bad-value unsupported heads batch lr-order", "of 4 does not");
}

Test(rules, one_fault_has_no_follow_on_findings)
{
    expect_findings(load("model.hidden_size=null model.hiden_size=16"), "unknown-key", "");
    expect_findings(load("model.recompute_method=x"), "bad-value", "");
    expect_findings(load("model=3"), "bad-value", "is a section");
    expect_findings(load("train.train_iters=x scheduler.lr_warmup_iters=5"), "bad-value", "");
    expect_findings(load("optimizer.lr=x optimizer.min_lr=1"), "bad-value", "");
    expect_findings(load("dataset.mock=null dataset.blend=[[a,b],[1]]"), "bad-value", "");
    expect_findings(load("model.position_embedding_type=rope model.num_attention_heads=3"),
                    "head-width", "");
    expect_findings(load("mixed_precision=bf17 ddp.use_megatron_fsdp=true "
                         "ddp.megatron_fsdp_version=2"),
                    "bad-value", "no recipe");
    expect_findings(load_with((pt_config_request){.world_size = 8}, NULL,
                              "model.tensor_model_parallel_size=two model.sequence_parallel=true"),
                    "bad-value", "model.tensor_model_parallel_size");
}

Test(rules, ignore_silences_warnings_but_no_error)
{
    const char *ignored[] = {"seq-match", "heads"};
    pt_config_request options = {.strict = true, .ignored_rules = ignored, .n_ignored_rules = 2};
    expect_findings(load_with(options, NULL, "dataset.seq_length=4"), "", "");
    expect_findings(load_with(options, NULL, "model.num_query_groups=3"), "heads", "error");
    options.megatron = true;
    expect_findings(load_with(options, NULL, "dataset.seq_length=4"), "seq-match", "error");
    cr_expect(pt_config_has_rule("seq-match") && !pt_config_has_rule("seq_match"));
}

Test(rules, validation_needs_no_inputs)
{
    expect_findings(load("dataset.mock=false"), "no-data", "warning");
    loaded result = load("model=null checkpoint.pretrained_checkpoint=nowhere");
    expect_findings(result, "unseen-path", "seq-length, positions");
    cr_expect(!result.config && pt_findings_count(&result.findings, PT_ERROR) == 0);
    write_text("corpus.idx", "");
    expect_findings(load("dataset.mock=null dataset.data_path=corpus"), "", "");
}

Test(findings, json_has_the_place_the_keys_and_the_fix)
{
    loaded result = load_yaml("model:\n  seq_length: 8\n  num_query_groups: 3\n", "bad\xff=1");
    FILE *out = fopen(scratch_path("out.json"), "w");
    pt_findings_print_json(&result.findings, 2, NULL, out);
    fclose(out);
    json_t *report = json_load_file(scratch_path("out.json"), 0, NULL);
    int ok, line;
    const char *odd_key, *severity, *key, *file, *fix;
    cr_assert_eq(json_unpack(report, "{sb s[{s[s] sn} {ss s[s] ss si ss}!]}", "ok", &ok, "findings",
                             "keys", &odd_key, "line", "severity", &severity, "keys", &key, "file",
                             &file, "line", &line, "fix", &fix),
                 0);
    cr_expect(!ok && line == 3);
    cr_expect_str_eq(odd_key, "bad?");
    cr_expect_str_eq(severity, "error");
    cr_expect_str_eq(key, "model.num_query_groups");
    expect_contains(file, "user.yaml");
    expect_contains(fix, "divisor of 4");
    json_decref(report);
}
