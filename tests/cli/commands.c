/* The command line, `validate`, `plan`, and launching. */
#include <math.h>

#include "base/count.h"
#include "cli/ptrain.h"
#include "config/rule_cases.h"

Test(commands, a_wrong_command_line_is_named_and_exits_with_2)
{
    static const char *const cases[][2] = {
        {PTRAIN, "usage:"},
        {PTRAIN " train x.yaml", "\"train\""},
        {PTRAIN " run", "no configuration"},
        {RUN "--rank 2", "--rank"},
        {RUN "--ranks", "needs a value"},
        {RUN "--ranks 0", "\"0\""},
        {RUN "--threads=2x", "\"2x\""},
        {RUN "--device tpu", "\"tpu\""},
        {RUN "--json", "another command"},
        {VALIDATE "--strict=no", "no value"},
        {VALIDATE "--ignore no-such-rule", "no-such-rule"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_contains(expect_exit(2, cases[i][0]).err, cases[i][1]);
    expect_contains(expect_exit(0, PTRAIN " --help").out, "--world-size");
    expect_contains(expect_exit(0, PTRAIN " --version").out, "ptrain 0.");
}

Test(commands, files_merge_in_order_even_with_an_equals_sign_in_their_names)
{
    write_text("lr=1/over.yaml", "train: {global_batch_size: 5}");
    write_text("a=b.yaml", "train: {global_batch_size: 7}");
    cr_expect_eq(json_field(expect_exit(0, PLAN "lr=1/over.yaml --json").out, "microbatches"), 5);
    cr_expect_eq(
        json_field(expect_exit(0, PLAN "lr=1/over.yaml a=b.yaml --json").out, "microbatches"), 7);
}

Test(commands, validate_grades_what_only_megatron_refuses)
{
    expect_contains(expect_exit(0, VALIDATE FSDP2).err, "v2-bf16");
    expect_exit(1, VALIDATE FSDP2 "--strict");
    expect_exit(0, VALIDATE FSDP2 "--strict --ignore v2-bf16");
    cr_expect_eq(json_field(expect_exit(1, VALIDATE FSDP2 "--megatron --json").out, "ok"), 0);
    cr_expect_eq(json_field(expect_exit(0, VALIDATE HFSDP BF16 "--megatron --json").out, "ok"), 1);
    expect_contains(expect_exit(0, VALIDATE HSDP).out, "world of 2, the smallest");
}

Test(commands, run_plan_and_validate_refuse_alike)
{
    const char *findings = expect_exit(1, VALIDATE FSDP2 OUTER_OPTIM "--world-size 5").err;
    expect_contains(findings, "outer-needs-instances");
    expect_contains(expect_exit(1, RUN FSDP2 OUTER_OPTIM "--ranks 5").err, findings);
    expect_contains(expect_exit(1, PLAN FSDP2 OUTER_OPTIM "--world-size 5").err, findings);
}

Test(commands, a_model_that_cannot_be_seen_only_warns_validate)
{
#define UNSEEN "checkpoint.pretrained_checkpoint=elsewhere "
    expect_contains(expect_exit(0, VALIDATE UNSEEN).err, "unseen-path");
    cr_expect_eq(json_field(expect_exit(0, VALIDATE UNSEEN "--json").out, "ok"), 1);
    expect_contains(expect_exit(1, PLAN UNSEEN).err, "no plan");
    expect_contains(expect_exit(1, RUN UNSEEN).err, "elsewhere");
}

Test(commands, the_neighbour_of_every_rule_trains)
{
    const char *base = rule_cases_prepare();
    for (int i = 0; i < n_rule_cases; i++) {
        int n_words;
        const char *const *words = split_overrides(rule_cases[i].neighbour, &n_words);
        const char *line =
            text_of(PTRAIN " run %s --device cpu --ranks %d logger.metrics_path=metrics.jsonl",
                    base, rule_cases[i].world_size);
        for (int w = 0; w < n_words; w++)
            line = text_of("%s '%s'", line, words[w]);
        expect_exit(0, line);
        column losses = metric(strstr(line, "skip_train=true") ? "iteration" : "loss");
        cr_expect(losses.count > 0 && isfinite(losses.values[losses.count - 1]), "%s", line);
    }
}

Test(commands, plan_prints_sizes_and_groups)
{
    const char *json = expect_exit(0, PLAN HSDP "--world-size 6 --json --groups").out;
    int layer = 2 * 30 + 30 * (48 + 16 + 16) + 48 * 30 + 3 * 30 * 43;
    cr_expect_eq(json_field(json, "parameters"), 2 * 259 * 30 + 30 + 2 * layer);
    cr_expect_eq(json_field(json, "microbatches"), 4);
    cr_expect_eq(json_field(json, "groups.inter_instance.1.1"), 4);
    cr_expect_eq(json_field(json, "bytes_per_rank.total"),
                 json_field(json, "bytes_per_rank.weights") +
                     json_field(json, "bytes_per_rank.gradients") +
                     json_field(json, "bytes_per_rank.optimizer") +
                     json_field(json, "bytes_per_rank.activations"));
    expect_contains(expect_exit(0, PLAN HSDP "--world-size 6").out, "2 instances");
}

static int size_in(const json_t *mesh, const char *axis)
{
    return (int)json_integer_value(json_object_get(mesh, axis));
}

/* Compares two lists of groups, whatever the order of the groups or of their ranks. */
static bool same_ranks(const json_t *got, const json_t *want)
{
    size_t i, j, n_found = 0;
    const json_t *ours, *theirs;
    json_array_foreach (want, i, theirs)
        json_array_foreach (got, j, ours)
            n_found += json_is_array(ours) ? same_ranks(ours, theirs) : json_equal(ours, theirs);
    return n_found == json_array_size(want) && n_found == json_array_size(got);
}

Test(commands, plan_prints_all_of_megatrons_groups)
{
    json_t *oracle = json_load_file(ORACLES "/mesh.json", 0, NULL), *c, *want;
    size_t i;
    cr_assert_gt(json_array_size(json_object_get(oracle, "cases")), 0);
    json_array_foreach (json_object_get(oracle, "cases"), i, c) {
        bool dp_last = strstr(json_string_value(json_object_get(c, "order")), "pp-dp");
        const char *line =
            text_of(PLAN DISTOPT
                    "--json --groups --world-size %d model.tensor_model_parallel_size=%d "
                    "model.context_parallel_size=%d model.pipeline_model_parallel_size=%d "
                    "model.expert_model_parallel_size=%d model.expert_tensor_parallel_size=%d "
                    "ddp.num_distributed_optimizer_instances=%d dist.use_tp_pp_dp_mapping=%s "
                    "train.global_batch_size=%d model.num_layers=24 model.num_attention_heads=48 "
                    "model.ffn_hidden_size=48 model.seq_length=384 model.num_moe_experts=192",
                    size_in(c, "world"), size_in(c, "tp"), size_in(c, "cp"), size_in(c, "pp"),
                    size_in(c, "ep"), size_in(c, "etp"), size_in(c, "instances"),
                    dp_last ? "true" : "false", size_in(c, "dp"));
        json_t *plan = json_loads(expect_exit(0, line).out, 0, NULL);
        const char *name;
        json_object_foreach (json_object_get(c, "groups"), name, want)
            cr_expect(same_ranks(json_object_get(json_object_get(plan, "groups"), name), want),
                      "%s: %s", name, line);
        json_decref(plan);
    }
    json_decref(oracle);
}

Test(commands, the_log_and_the_metrics_name_each_router_loss_in_use)
{
    const char *out = expect_exit(0, RUN EXPERTS ROUTER_LOSSES
                                  "model.init_method_std=0 optimizer.lr=0 optimizer.min_lr=0")
                          .out;
    /* With logits of 0, the balancing losses are 1 and the z loss is ln² of the experts. */
    expect_contains(out, "| load_balancing_loss: 1.000000E+00 | seq_load_balancing_loss: "
                         "1.000000E+00 | z_loss: 6.17476");
    cr_expect_float_eq(metric("z_loss").values[0], pow(log(12), 2), 1e-5);
    cr_expect_float_eq(metric("seq_load_balancing_loss").values[2], 1, 1e-6);
    cr_expect_null(strstr(expect_exit(0, RUN EXPERTS).out, "_loss"));
}

Test(commands, plan_prints_each_stage_and_the_bubble)
{
    const char *line = PLAN PP(2) VPP(2) "model.num_layers=5 train.global_batch_size=4";
    expect_contains(expect_exit(0, line).out, "bubble 12.5%");
    const char *json = expect_exit(0, text_of("%s --json", line)).out;
    cr_expect_eq(json_field(json, "bubble"), 1 / 8.0);
    cr_expect_eq(json_field(json, "bytes_per_rank.total"),
                 fmax(json_field(json, "stages.0.bytes_per_rank.total"),
                      json_field(json, "stages.1.bytes_per_rank.total")));
}

Test(commands, the_shipped_configurations_are_valid)
{
    expect_exit(0, "cd " SOURCE_ROOT " && for file in configs/*.yaml; do " PTRAIN
                   " validate $file || exit 1; done");
}

Test(commands, no_recipe_for_a_real_model_runs_on_made_up_tokens_unasked)
{
    expect_exit(0, "cd " SOURCE_ROOT "/configs && for file in $(ls | grep -v ^smoke_); do " PTRAIN
                   " validate $file dataset.data_path=null dataset.dataset_root=null 2>&1 |"
                   " grep -q no-data || exit 1; done");
}

static void expect_same_losses(const char *line, const char *other_line)
{
    expect_exit(0, line);
    column want = metric("loss");
    cr_expect_eq(count_occurrences(expect_exit(0, other_line).out, "mesh"), 1);
    column got = metric("loss");
    cr_assert(want.count == 3 && got.count == 3);
    cr_expect_arr_eq(got.values, want.values, 3 * sizeof(double), "%s", other_line);
}

Test(commands, mpirun_gives_the_bits_of_threads)
{
    expect_same_losses(RUN HFSDP BF16 DROPOUT "--ranks 4", MPI " 4 " RUN HFSDP BF16 DROPOUT);
    expect_same_losses(RUN "--ranks 3", MPI " 3 " RUN);
    expect_same_losses(RUN DEEPSEEK_LIKE EP(2) ETP(2) "--ranks 4",
                       MPI " 4 " RUN DEEPSEEK_LIKE EP(2) ETP(2));
    const char *split = RUN SPLITTABLE GPT2_LIKE DROPOUT TP(2) SP CP(2) PP(2) VPP(2) FSDP2
        "train.micro_batch_size=8";
    expect_same_losses(text_of("%s --ranks 8", split), text_of(MPI " 8 %s", split));
}

Test(commands, the_number_of_threads_changes_no_bit)
{
#define LARGER                                                                                     \
    "model.hidden_size=200 model.seq_length=150 train.global_batch_size=4 "                        \
    "train.micro_batch_size=4 "
    expect_same_losses(RUN LARGER "--threads 1", RUN LARGER "--threads 3");
}

#ifndef __SANITIZE_ADDRESS__ /* Its shadow memory would be measured too. */
#define WIDE                                                                                       \
    "model.num_layers=16 model.hidden_size=512 model.ffn_hidden_size=1408 "                        \
    "train.global_batch_size=4 train.train_iters=2 "

Test(commands, fsdp_on_four_processes_takes_under_half_of_ddps_memory)
{
    cr_expect_lt(2 * expect_exit(0, MPI " 4 " RUN WIDE FSDP2).peak_bytes,
                 expect_exit(0, MPI " 4 " RUN WIDE).peak_bytes);
}

Test(commands, the_planned_bytes_are_the_bytes_taken)
{
    double planned = json_field(expect_exit(0, PLAN WIDE "--json").out, "bytes_per_rank.total");
    double taken = (double)(expect_exit(0, RUN WIDE).peak_bytes - expect_exit(0, RUN).peak_bytes);
    cr_expect_float_eq(taken / planned, 1, 0.03);
}
#endif
