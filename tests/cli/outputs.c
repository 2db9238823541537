/* The metrics file, the log, and when a run evaluates and stops. */
#include <math.h>
#include <regex.h>

#include "cli/ptrain.h"

static void expect_column(const char *field, int count, const double *want)
{
    column got = metric(field);
    cr_assert_eq(got.count, count, "%s", field);
    for (int i = 0; i < count; i++)
        cr_expect_eq(got.values[i], want[i], "%s %d is %.17g", field, i, got.values[i]);
}

Test(outputs, metrics_have_a_line_an_update)
{
    expect_exit(0, RUN "train.train_iters=5");
    expect_exit(0, RUN HSDP "--ranks 2 scheduler.lr_warmup_iters=2");
    expect_column("iteration", 3, (double[]){1, 2, 3});
    expect_column("consumed_samples", 3, (double[]){24, 48, 72});
    expect_column("lr", 3, (double[]){0, 0.01 * 24 / 48, 0.01 * 48 / 48});
    expect_column("loss_scale", 3, (double[]){1, 1, 1});
    expect_column("skipped", 3, (double[]){0, 0, 0});
    cr_expect_float_eq(metric("tokens_per_sec").values[1] * metric("step_ms").values[1] / 1e3,
                       24 * 11, 1e-6);
}

Test(outputs, the_log_line_is_megatrons)
{
    const char *out = expect_exit(0, RUN "logger.log_interval=2 logger.log_throughput=true").out;
    column loss = metric("loss");
    const char *pattern = text_of(
        "^ \\[[-0-9]{10} [:0-9]{8}\\] iteration        2/       3 \\| consumed samples:           "
        "48 "
        "\\| elapsed time per iteration \\(ms\\): [.0-9]+ \\| throughput per GPU "
        "\\(TFLOP/s/GPU\\): "
        "[.0-9]+ \\| learning rate: 4.000000E-03 \\| global batch size:    24 \\| lm loss: "
        "%.6fE\\+00 \\| loss scale: 1.0 \\| grad norm: %.3f \\| number of skipped iterations:   0 "
        "\\| number of nan iterations:   0 \\| tokens per second: [0-9]+ "
        "\\| MFU: [.0-9]+%% \\| time left: 0:[0-9]{2}:[0-9]{2} \\|$",
        (loss.values[0] + loss.values[1]) / 2, metric("grad_norm").values[1]);
    regex_t line;
    cr_assert_eq(regcomp(&line, pattern, REG_EXTENDED | REG_NEWLINE), 0);
    cr_expect_eq(regexec(&line, out, 0, NULL, 0), 0, "%s", out);
    regfree(&line);
    cr_expect_eq(count_occurrences(out, "] iteration"), 2);
    cr_expect_eq(strncmp(out, "device     cpu", 14), 0);
}

Test(outputs, evaluation_gives_pytorchs_losses_at_intervals_and_at_the_end)
{
    const char *expected = read_file(ORACLES "/train/mistral/expected.json", NULL);
    expect_exit(0, "here=$PWD; cd " ORACLES "/train/mistral && " PTRAIN " run config.yaml " HFSDP
                   "--ranks 4 --device cpu validation.eval_micro_batch_size=3 "
                   "logger.metrics_path=$here/metrics.jsonl");
    expect_column("iteration", 16,
                  (double[]){1, 2, 3, 4, 5, 5, 6, 7, 8, 9, 10, 10, 11, 12, 12, 12});
    for (int i = 0; i < 3; i++)
        cr_expect_float_eq(metric("valid_loss").values[i] /
                               json_field(expected, text_of("valid_loss.%d", i)),
                           1, 1e-5);
    cr_expect_float_eq(metric("test_loss").values[0] / json_field(expected, "test_loss.0"), 1,
                       1e-5);
}

#define EVALUATED " dataset.split=8,1,1 validation.eval_iters=2 "

Test(outputs, evaluation_leaves_training_as_it_is)
{
    expect_exit(0, RUN HFSDP DROPOUT EVALUATED "--ranks 4 validation.eval_iters=0");
    column want = metric("loss");
    cr_expect_eq(metric("valid_loss").count, 0);
    expect_exit(0, RUN HFSDP DROPOUT EVALUATED ITERATION_GRAPH STEP_GRAPH
                "--ranks 4 validation.eval_interval=1 model.cuda_graph_warmup_steps=1");
    expect_column("loss", 3, want.values);
    cr_expect_eq(metric("valid_loss").count, 3);
}

Test(outputs, skip_train_evaluates_alone_on_the_same_samples_without_dropout)
{
    expect_exit(0, RUN EVALUATED DROPOUT "validation.skip_train=true");
    expect_column("iteration", 2, (double[]){0, 0});
    double alone = metric("valid_loss").values[0];
    expect_exit(0,
                RUN EVALUATED "validation.eval_interval=2 optimizer.lr=1e-30 optimizer.min_lr=0");
    expect_column("valid_loss", 2, (double[]){alone, alone});
}

Test(outputs, exit_interval_stops_on_the_same_curve)
{
    expect_exit(0, RUN EVALUATED "train.train_iters=5");
    column want = metric("loss");
    expect_exit(0, RUN EVALUATED "train.train_iters=5 train.exit_interval=3");
    expect_column("loss", 3, want.values);
    cr_expect_eq(metric("test_loss").count, 0);
}

Test(outputs, the_quickstart_learns)
{
    expect_exit(0,
                "here=$PWD; cd " SOURCE_ROOT " && " PTRAIN " run configs/quickstart.yaml --ranks 4 "
                "--device cpu train.train_iters=12 scheduler.lr_warmup_iters=2 model.seq_length=16 "
                "validation.eval_iters=1 logger.metrics_path=$here/metrics.jsonl");
    cr_expect_lt(metric("valid_loss").values[0], log(256) - 1);
}

Test(outputs, zeros_and_updates_over_the_threshold_are_reported)
{
    outcome got = expect_exit(3, RUN "optimizer.log_num_zeros_in_grad=true "
                                     "optimizer.grad_norm_skip_threshold=1e-3");
    expect_contains(got.out, text_of("num zeros: %.0f |", metric("num_zeros").values[2]));
    cr_expect_eq(count_occurrences(got.err, "exceeds optimizer.grad_norm_skip_threshold"), 3);
}

Test(outputs, offload_shows_in_the_plan_and_has_nothing_to_move_on_the_cpu)
{
    const char *plan = expect_exit(0, PLAN OFFLOAD(1) "--json").out;
    cr_expect_eq(json_field(plan, "bytes_per_rank.optimizer"), 0);
    cr_expect_eq(json_field(plan, "bytes_per_rank.offloaded"),
                 json_field(expect_exit(0, PLAN "--json").out, "bytes_per_rank.optimizer"));
    outcome got = expect_exit(0, RUN OFFLOAD(1) "--ranks 2");
    cr_expect_eq(count_occurrences(got.err, "has nothing to move"), 1);
    cr_expect_null(strstr(got.out, "offloaded"));
}
