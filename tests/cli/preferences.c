/* DPO as a user runs it: what it reports, and how its reference outlives the initial model. */
#include <math.h>

#include "base/count.h"
#include "cli/ptrain.h"

#define DPO                                                                                        \
    PTRAIN " run " TINY_FILE " --device cpu --threads 1 logger.metrics_path=metrics.jsonl "        \
           "dataset.mock_examples=14 dataset.split=1,1 dpo.beta=0.2 train.train_iters=6 "          \
           "train.global_batch_size=4 train.micro_batch_size=1 validation.eval_interval=3 "        \
           "validation.eval_iters=100 logger.log_interval=1 "
#define SAVING " checkpoint.save=saved "

static const char *const fields[] = {"loss",       "grad_norm",           "reward_margin",
                                     "valid_loss", "valid_reward_margin", "valid_reward_accuracy"};

typedef struct {
    column of[PT_LENGTH(fields)];
} curves;

static curves take_curves(void)
{
    curves all;
    for (int i = 0; i < PT_LENGTH(fields); i++)
        all.of[i] = metric(fields[i]);
    expect_exit(0, "rm -rf saved metrics.jsonl");
    return all;
}

static void expect_curves(const curves *want, double tolerance)
{
    curves got = take_curves();
    for (int i = 0; i < PT_LENGTH(fields); i++) {
        cr_assert(want->of[i].count > 0 && got.of[i].count == want->of[i].count, "%s", fields[i]);
        for (int at = 0; at < want->of[i].count; at++)
            cr_expect_leq(fabs(got.of[i].values[at] - want->of[i].values[at]), tolerance, "%s %d",
                          fields[i], at);
    }
}

Test(preferences, start_at_ln_2_and_learn_to_prefer_the_chosen)
{
    outcome ended = expect_exit(0, DPO BF16 "train.train_iters=30 validation.eval_interval=30 "
                                            "logger.tensorboard_dir=board --ranks 2");
    cr_expect_eq(metric("loss").values[0], log(2));
    cr_expect_eq(metric("reward_margin").values[0], 0);
    cr_expect_eq(metric("reward_accuracy").values[0], 0);
    cr_expect_lt(metric("loss").values[29], 0.6);
    cr_expect_eq(metric("reward_accuracy").values[29], 1);
    cr_expect_gt(metric("valid_reward_margin").values[0], 0);
    expect_contains(ended.out, "reward accuracy: 1.0000 | reward margin:");
    expect_exit(0, "grep -qa 'reward margin validation' board/events.*");
}

Test(preferences, resume_exactly_and_on_any_layout)
{
    expect_exit(0, DPO DROPOUT);
    curves want = take_curves();
    expect_exit(0, DPO DROPOUT SAVING "train.exit_interval=2");
    cr_expect_null(strstr(expect_exit(0, DPO DROPOUT SAVING).out, "scoring"));
    expect_curves(&want, 0);

    expect_exit(0, DPO DROPOUT SAVING "train.exit_interval=2 --ranks 3" FSDP2);
    expect_exit(0, DPO DROPOUT SAVING "--ranks 4" PP(2));
    expect_curves(&want, 2e-5);
}

/* The clock has run out by the first batch, so each start scores one. */
Test(preferences, a_stop_keeps_the_reference_sums_found_so_far)
{
    expect_exit(0, DPO "--ranks 2");
    curves want = take_curves();
    for (int start = 0; start < 3; start++) {
        outcome ended =
            shell(DPO SAVING "--ranks 2 %s", start < 2 ? "train.exit_duration_in_mins=1e-9" : "");
        expect_contains(ended.out, text_of("scoring %d pairs", 28 - 4 * start));
    }
    expect_curves(&want, 0);
}

Test(preferences, a_trained_model_is_never_taken_for_the_reference)
{
    expect_exit(0, DPO SAVING "train.exit_interval=2");
    outcome refused =
        expect_exit(1, DPO SAVING "dataset.mock_examples=15 dataset.allow_data_change=true");
    expect_contains(refused.err, "scores for other pairs");
    expect_exit(0, DPO "checkpoint.pretrained_checkpoint=saved train.train_iters=1");
    cr_expect_eq(metric("loss").values[0], log(2));
}

/* A full disk under the metrics is a fault of rank 0 alone. */
Test(preferences, skipped_updates_and_a_fault_leave_the_run_whole)
{
    expect_exit(0, DPO FP16 "mixed_precision.initial_loss_scale=1e9 mixed_precision.hysteresis=1 "
                            "train.train_iters=24 train.iterations_to_skip=[2] --ranks 2");
    cr_expect_eq(metric("skipped").values[0], 1);
    cr_expect(isnan(metric("reward_margin").values[1]));
    cr_expect_float_eq(metric("loss").values[2], log(2), 1e-3);
    cr_expect_gt(metric("reward_margin").values[23], 0);

    outcome failed = expect_exit(3, DPO SAVING "logger.metrics_path=/dev/full --ranks 4" PP(2));
    expect_contains(failed.err, "logger.metrics_path");
    outcome resumed = expect_exit(0, DPO SAVING);
    expect_contains(resumed.out, "resumed");
}
