/* env_vars, and the file of NCCL's options. */
#include "config/loading.h"

static loaded with_options(const char *yaml, const char *overrides)
{
    return load(text_of("dist.nccl_communicator_config_path=%s %s",
                        write_text("options.yaml", yaml), overrides));
}

Test(cluster, variables_merge_and_keep_their_spelling)
{
    const pt_config *config = accepted(
        load_yaml("env_vars: {A: 010, B: x, C: y}", "env_vars.B=null env_vars.C=${rng.seed}"));
    cr_assert_eq(config->cluster.n_env_vars, 2);
    const pt_variable *variables = config->cluster.env_vars;
    cr_expect_str_eq(text_of("%s=%s %s=%s", variables[0].name, variables[0].value,
                             variables[1].name, variables[1].value),
                     "A=010 C=1234");
    expect_findings(load("env_vars={}"), "", "");
}

Test(cluster, a_variable_takes_one_plain_value)
{
    expect_findings(load("env_vars=A"), "bad-value", "env_vars is A, but");
    expect_findings(load("env_vars.A=[1]"), "bad-value", "env_vars.A is [1]");
    expect_findings(load("env_vars.A.B=1"), "bad-value", "env_vars.A.B is 1");
}

Test(cluster, each_fault_in_the_options_is_found_where_it_stands)
{
    const char *cases[][3] = {
        {"tp: {}\ndp: {max_cta: 2}", "nccl-options", "options.yaml:2: error: dp.max_cta is 2"},
        {"dp: {min_ctas: 0}", "nccl-options", "from 1"},
        {"dp: {max_ctas: 1.5}", "nccl-options", "from 1"},
        {"dp: {cga_cluster_size: 9}", "nccl-options", "up to 8"},
        {"dp: {net_name: fast}", "nccl-options", "IB or socket"},
        {"dp: {is_high_priority_stream: 2}", "nccl-options", "true or false"},
        {"dp: [4]", "nccl-options", "takes options"},
        {"[dp]", "nccl-options", "not a mapping"},
        {"dp: {", "yaml", "options.yaml"},
        {"data: {max_ctas: 2}", "nccl-group", "warning"},
        {"", "", ""},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        expect_findings(with_options(cases[i][0], ""), cases[i][1], cases[i][2]);
    expect_findings(load("dist.high_priority_stream_groups=dp"), "bad-value", "a list of names");
    expect_findings(load("dist.nccl_communicator_config_path=nowhere"), "nccl-file", "warning");
}

Test(cluster, processes_whose_files_differ_do_not_agree)
{
    uint64_t first = pt_config_fingerprint(accepted(with_options("dp: {max_ctas: 2}", "")));
    cr_expect_neq(first, pt_config_fingerprint(accepted(with_options("dp: {max_ctas: 4}", ""))));
}
