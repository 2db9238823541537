/* The keys of the update rule, and groups of tensors. */
#include "base/count.h"
#include "config/loading.h"

#define GROUPS "optimizer:\n  param_groups:\n"

Test(optimizer_keys, muon_has_megatrons_defaults)
{
    const pt_optimizer_config *o = &config_of("optimizer.optimizer=dist_muon")->optimizer;
    pt_muon_config m = o->muon;
    cr_expect(o->optimizer == PT_MUON && m.momentum == 0.95 && m.extra_scale_factor == 1);
    cr_expect(!m.nesterov && m.split_qkv && m.num_ns_steps == 5 && m.dtype == PT_BF16);
    cr_expect(m.coefficient_type == PT_QUINTIC && m.scale_mode == PT_SPECTRAL);
    cr_expect(m.tp_mode == PT_DUPLICATED && m.expert_tp_mode == PT_DUPLICATED);
}

Test(optimizer_keys, each_of_muons_keys_reaches_its_field)
{
    const char *yaml = "optimizer: {optimizer: muon, muon_momentum: 0.5, muon_nesterov: true,\n"
                       "  muon_split_qkv: false, muon_num_ns_steps: 8, muon_tp_mode: blockwise,\n"
                       "  muon_coefficient_type: deepseekv4, muon_scale_mode: unit_rms_norm,\n"
                       "  muon_extra_scale_factor: 0.2, muon_fp32_matmul_prec: high}";
    pt_muon_config m = accepted(load_yaml(yaml, ""))->optimizer.muon;
    cr_expect(m.momentum == 0.5 && m.extra_scale_factor == 0.2 && m.nesterov && !m.split_qkv);
    cr_expect(m.num_ns_steps == 8 && m.coefficient_type == PT_DEEPSEEK_V4 && m.dtype == PT_F32);
    cr_expect(m.scale_mode == PT_UNIT_RMS_NORM && m.expert_tp_mode == PT_BLOCKWISE);
    m = accepted(load_yaml(yaml, "optimizer.muon_expert_tp_mode=distributed"))->optimizer.muon;
    cr_expect(m.tp_mode == PT_BLOCKWISE && m.expert_tp_mode == PT_DISTRIBUTED);
}

Test(optimizer_keys, options_are_off_until_asked_for)
{
    const pt_optimizer_config *o = &config_of("optimizer.optimizer_offload_fraction=1")->optimizer;
    cr_expect(!o->has_decoupled_lr && !o->n_param_groups && !o->log_num_zeros_in_grad);
    cr_expect(o->grad_norm_skip_threshold == 0 && o->offload_fraction == 0);
    o = &config_of("optimizer.grad_norm_skip_threshold=7 logger.log_num_zeros_in_grad=true "
                   "optimizer.optimizer_cpu_offload=true optimizer.optimizer_offload_fraction=0.6")
             ->optimizer;
    cr_expect(o->grad_norm_skip_threshold == 7 && o->offload_fraction == 0.6);
    cr_expect(o->log_num_zeros_in_grad);
}

Test(optimizer_keys, a_decoupled_rate_may_be_zero_and_ends_at_min_lr)
{
    const pt_optimizer_config *o = &config_of("optimizer.decoupled_lr=0")->optimizer;
    cr_expect(o->has_decoupled_lr && o->decoupled_lr == 0);
    o = &config_of("optimizer.decoupled_lr=0.5 optimizer.min_lr=1e-4")->optimizer;
    cr_expect(o->decoupled_lr == 0.5 && o->decoupled_min_lr == 1e-4);
    o = &config_of("optimizer.decoupled_lr=0.5 optimizer.decoupled_min_lr=0.25")->optimizer;
    cr_expect(o->decoupled_min_lr == 0.25 && o->min_lr == 0);
}

Test(param_groups, keep_their_order_and_default_to_one)
{
    const pt_optimizer_config *o =
        &accepted(load_yaml(GROUPS "  - {match: '*.bias', wd_mult: 0, lr_mult: null}\n"
                                   "  - lr_mult: '${optimizer.lr}'\n"
                                   "    match: layers.[01].*\n",
                            ""))
             ->optimizer;
    cr_assert_eq(o->n_param_groups, 2);
    const pt_param_group *g = o->param_groups;
    cr_expect(strcmp(g[0].match, "*.bias") == 0 && g[0].lr_mult == 1 && g[0].wd_mult == 0);
    cr_expect(strcmp(g[1].match, "layers.[01].*") == 0 && g[1].lr_mult == 1e-3 &&
              g[1].wd_mult == 1);
}

Test(param_groups, a_fault_is_refused_once_with_its_line)
{
    static const char *const cases[][2] = {
        {"  - match: a\n    lr_mul: 2", ":4: error: optimizer.param_groups[0] has lr_mul,"},
        {"  - match: a\n  - name: b", ":4: error: optimizer.param_groups[1] has name,"},
        {"  - match: a\n  - wd_mult: 0", ":4: error: optimizer.param_groups[1] has no match"},
        {"  - match: null", ":3: error: optimizer.param_groups[0] has no match"},
        {"  - match: ''", "a text that is not empty"},
        {"  - match: [a, b]", "match is [a, b]"},
        {"  - match: a\n    lr_mult:", ":4: error: optimizer.param_groups[0].lr_mult is empty"},
        {"  - {match: a, lr_mult: -1}", "is -1, but takes a number"},
        {"  - {match: a, lr_mult: .inf}", "is .inf"},
        {"  - {match: a, wd_mult: .nan}", "is .nan"},
        {"  - {match: a, wd_mult: false}", "is false"},
        {"  - a", "takes a mapping"},
        {"    match: a\n    lr_mult: 2", ":3: error: optimizer.param_groups.match is written"},
        {"    a", "takes a list"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_findings(load_yaml(text_of(GROUPS "%s\n", cases[i][0]), ""), "param-groups",
                        cases[i][1]);
    expect_findings(load_yaml(GROUPS "  - match: *.bias\n", ""), "yaml", "quote");
    expect_findings(load_yaml(GROUPS, ""), "empty-value", "user.yaml:2: warning");
    expect_findings(load("optimizer.param_groups.0.lr_mult=2"), "param-groups", "the whole list");

    const char *many = GROUPS;
    for (int i = 0; i <= 1024; i++)
        many = text_of("%s  - match: a\n", many);
    expect_findings(load_yaml(many, ""), "param-groups", "1025 groups");
}

static bool is_not_a_typo(const pt_config *config, int index)
{
    cr_expect_leq(config->optimizer.min_lr, config->optimizer.lr, "asked despite an error");
    return strcmp(config->optimizer.param_groups[index].match, "typo") != 0;
}

Test(param_groups, one_that_matches_nothing_is_refused_once_all_else_holds)
{
    pt_config_request request = {.group_is_used = is_not_a_typo};
    const char *file = write_text("user.yaml", GROUPS "  - match: a\n  - match: typo\n");
    loaded result = load_with(request, file, "");
    expect_findings(result, "param-groups", "user.yaml:4: error: the pattern \"typo\"");
    cr_expect_null(result.config);
    expect_findings(load_with(request, file, "optimizer.min_lr=1"), "lr-order", "");
    accepted(load_with(request, file, "optimizer.param_groups=[{\"match\":a}]"));
}

Test(muon_keys, coefficients_get_the_steps_and_the_precision_that_they_need)
{
    const char *muon = "optimizer.optimizer=muon optimizer.muon_coefficient_type=";
    cr_expect_eq(config_of(text_of("%saol", muon))->optimizer.muon.num_ns_steps, 4);
    cr_expect_eq(config_of(text_of("%spolar_express", muon))->optimizer.muon.dtype, PT_BF16);
    cr_expect_eq(config_of(text_of("%scans", muon))->optimizer.muon.dtype, PT_F32);
    loaded written = load(text_of("%scans optimizer.muon_fp32_matmul_prec=medium", muon));
    expect_findings(written, "overwritten", "makes it high");
    cr_expect_eq(accepted(written)->optimizer.muon.dtype, PT_F32);
}
