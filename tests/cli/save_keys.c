/* The keys that say what is saved and what is loaded, and what may change at a resume. */
#include "base/count.h"
#include "cli/saving.h"

#define SIX QUICK "train.train_iters=6 "
#define JOB SIX "checkpoint.save=saved checkpoint.save_interval=2 "
#define OVERRIDE " scheduler.override_opt_param_scheduler=true "
#define KEEP " scheduler.use_checkpoint_opt_param_scheduler=true "

/* Leaves updates 2, 4 and 6 in "base". */
static const char *whole_run(void)
{
    expect_exit(0, JOB "checkpoint.save=base");
    const char *want = curve();
    expect_exit(0, "rm metrics.jsonl");
    return want;
}

static const char *after_lines(const char *text, int count)
{
    while (count--)
        text = strchr(text, '\n') + 1;
    return text;
}

Test(save_keys, it_saves_at_intervals_at_a_stop_and_at_the_end_and_keeps_the_most_recent)
{
    expect_exit(0, JOB "train.train_iters=9" STOP(5));
    cr_expect_str_eq(names_in("saved"), "iter_0000002 iter_0000004 iter_0000005");
    write_text("saved/iter_0000001.mine", "");
    expect_exit(0, JOB "train.train_iters=9 checkpoint.most_recent_k=2");
    cr_expect_str_eq(names_in("saved"), "iter_0000001.mine iter_0000008 iter_0000009");
    expect_exit(0, SIX "checkpoint.save=new/folder");
    cr_expect_str_eq(names_in("new/folder"), "iter_0000006");
}

Test(save_keys, ckpt_step_goes_back_and_sets_what_followed_aside)
{
    const char *want = whole_run();
    expect_exit(0, JOB);
    outcome got = expect_exit(0, JOB "checkpoint.ckpt_step=2" STOP(3));
    cr_expect(resumed_after(got) == 2 && metric("loss").count == 3);
    cr_expect_str_eq(names_in("saved"),
                     "abandoned_iter_0000004 abandoned_iter_0000006 iter_0000002 iter_0000003");
    cr_expect_eq(resumed_after(expect_exit(0, JOB)), 3);
    cr_expect_str_eq(curve(), want);
    expect_refusal(JOB "checkpoint.ckpt_step=5", "\"saved\" has no checkpoint of that update");
    expect_refusal(SIX "checkpoint.load=base/iter_0000002 checkpoint.ckpt_step=4",
                   "it holds update 2, and not 4");
}

Test(save_keys, a_job_that_began_at_a_step_of_another_goes_on_when_it_is_repeated)
{
    const char *want = whole_run();
#define BRANCH JOB "checkpoint.load=base checkpoint.ckpt_step=2 "
    cr_expect_eq(resumed_after(expect_exit(0, BRANCH STOP(5))), 2);
    cr_expect_eq(resumed_after(expect_exit(0, BRANCH)), 5);
    cr_expect_str_eq(curve(), after_lines(want, 2));
    expect_contains(expect_exit(0, BRANCH "checkpoint.ckpt_step=4").out, "from saved/iter_0000004");

#define TUNED                                                                                      \
    JOB "checkpoint.save=tuned checkpoint.pretrained_checkpoint=base checkpoint.ckpt_step=4 "
    expect_contains(expect_exit(0, TUNED STOP(5)).out, "weights    from base/iter_0000004");
    cr_expect_eq(resumed_after(expect_exit(0, TUNED)), 5);
}

Test(save_keys, checkpoints_of_another_history_are_never_deleted)
{
    whole_run();
    expect_exit(0, JOB "rng.seed=5" STOP(2));
    expect_refusal(JOB "checkpoint.load=base checkpoint.ckpt_step=4 checkpoint.most_recent_k=1",
                   "did not begin from");
    cr_expect_str_eq(names_in("saved"), "iter_0000002");
}

Test(save_keys, load_takes_a_folder_or_one_update_until_the_run_has_its_own)
{
    const char *want = whole_run();
    cr_expect_eq(resumed_after(expect_exit(0, JOB "checkpoint.load=base/iter_0000002/" STOP(3))),
                 2);
    cr_expect_eq(resumed_after(expect_exit(0, JOB "checkpoint.load=base")), 3);
    cr_expect_str_eq(curve(), after_lines(want, 2));
    expect_same_shards("saved/iter_0000006", "base/iter_0000006");
    cr_expect_eq(resumed_after(expect_exit(0, SIX "checkpoint.load=base")), 6);
    cr_expect_str_eq(names_in("base"), "iter_0000002 iter_0000004 iter_0000006");
}

Test(save_keys, what_is_asked_for_and_missing_is_refused)
{
    expect_refusal(SIX "checkpoint.load=typo", "\"typo\" has no checkpoint");
    expect_refusal(JOB "validation.skip_train=true dataset.split=8,1,1", "nothing to evaluate");
    expect_exit(0, SIX "checkpoint.load=both checkpoint.save=./both/" STOP(1));
    expect_refusal(JOB "checkpoint.exit_on_missing_checkpoint=true",
                   "checkpoint.exit_on_missing_checkpoint asks");
    expect_refusal(JOB "checkpoint.load=typo checkpoint.finetune=true", "checkpoint.load asks");
    expect_refusal(JOB "checkpoint.pretrained_checkpoint=typo", "typo does not exist");
    expect_refusal(JOB "checkpoint.load=typo/iter_0000002", "typo/iter_0000002/manifest.json");
    expect_exit(0, JOB STOP(1));
    cr_expect_eq(resumed_after(expect_exit(0, JOB "checkpoint.exit_on_missing_checkpoint=true")),
                 1);
}

Test(save_keys, fine_tuning_takes_only_the_weights_and_only_once)
{
    /* The run's first loss is that of the saved weights on the first samples. */
#define SAME_SAMPLES " dataset.data_path=same.txt optimizer.lr=0.02 "
    write_bytes("same.txt", memset(PT_NEW(test_arena(), char, 999), 'a', 999), 999);
    whole_run();
    expect_exit(0, SIX SAME_SAMPLES OVERRIDE "checkpoint.load=base train.train_iters=7");
    double loss = metric("loss").values[0];
    expect_exit(0, SIX SAME_SAMPLES "checkpoint.load=base checkpoint.finetune=true");
    const char *want = curve();
    cr_expect(metric("loss").count == 6 && metric("loss").values[0] == loss);
    cr_expect_eq(metric("consumed_samples").values[0], 2);

    const char *const ways[] = {
        "checkpoint.load=base checkpoint.finetune=true", "checkpoint.pretrained_checkpoint=base",
        "checkpoint.pretrained_checkpoint=base/iter_0000006 checkpoint.load_optim=false"};
    for (int i = 0; i < PT_LENGTH(ways); i++) {
        expect_exit(0, text_of("rm -rf saved; " JOB SAME_SAMPLES STOP(3) "%s", ways[i]));
        cr_expect_eq(resumed_after(expect_exit(0, text_of(JOB SAME_SAMPLES "%s", ways[i]))), 3);
        cr_expect_str_eq(curve(), want, "%s", ways[i]);
    }
}

Test(save_keys, without_the_optimizer_the_weights_and_the_data_go_on)
{
    expect_exit(0, SIX);
    column loss = metric("loss"), lr = metric("lr");
    expect_exit(0, JOB "checkpoint.save=light checkpoint.save_optim=false" STOP(2));
    expect_exit(1, "grep -q 'weight:m' light/iter_0000002/manifest.json");
    expect_refusal(JOB "checkpoint.save=light", "saved with checkpoint.save_optim=false");
    expect_exit(0, JOB "checkpoint.save=light checkpoint.load_optim=false");
    const char *want = curve();
    cr_expect(metric("loss").values[2] == loss.values[2] &&
              metric("loss").values[3] != loss.values[3]);
    cr_expect_eq(metric("lr").values[2], lr.values[0]);

    expect_exit(0, JOB STOP(2));
    expect_contains(expect_exit(0, JOB "checkpoint.load_optim=false").err, "start afresh");
    cr_expect_str_eq(curve(), want);

    /* The same holds for a run that began from another folder. */
#define BEGUN JOB "checkpoint.save=begun checkpoint.load=saved/iter_0000002 "
    expect_exit(0, BEGUN STOP(3));
    expect_contains(expect_exit(0, BEGUN "checkpoint.load_optim=false" STOP(4)).err,
                    "start afresh");
    cr_expect_null(
        strstr(expect_exit(0, BEGUN "checkpoint.load_optim=false" STOP(5)).err, "start afresh"));
    expect_exit(0, BEGUN "checkpoint.load_optim=false optimizer.optimizer=sgd");
}

Test(save_keys, strictness_decides_on_tensors_that_one_side_lacks)
{
    expect_exit(0, JOB "model.num_layers=2" STOP(1));
    const struct {
        const char *strictness;
        int n_layers, status;
        const char *says;
    } cases[] = {
        {"assume_ok_unexpected", 3, 1, "it lacks decoder.layers.2."},
        {"assume_ok_unexpected", 1, 1, "the model lacks its decoder.layers.1."},
        {"raise_unexpected", 3, 1, "it lacks decoder.layers.2."},
        {"raise_unexpected", 1, 0, "left out: decoder.layers.1."},
        {"raise_all", 1, 1, "the model lacks its decoder.layers.1."},
        {"log_all", 3, 0, "seeded values: decoder.layers.2."},
        {"ignore_all", 3, 0, NULL},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        outcome got = expect_exit(
            cases[i].status, text_of(QUICK "checkpoint.pretrained_checkpoint=saved "
                                           "model.num_layers=%d checkpoint.dist_ckpt_strictness=%s",
                                     cases[i].n_layers, cases[i].strictness));
        cr_expect(cases[i].says ? strstr(got.err, cases[i].says) != NULL
                                : !strstr(got.err, "ptrain: "),
                  "%d: %s", i, got.err);
    }
}

Test(save_keys, changes_are_printed_or_refused_by_name)
{
    expect_exit(0, JOB STOP(2));
    const char *before = curve();
    const char *const refused[][2] = {
        {"model.num_layers=2", "the architecture may not change: model.num_layers was 1 and is 2"},
        {"model.activation_func=gelu",
         "may not change: model.activation_func was silu and is gelu"},
        {"model.rotary_base=500", "may not change: model.rotary_base"},
        {"optimizer.optimizer=sgd",
         "the update rule may not change: optimizer.optimizer was adam and is sgd"},
        {"optimizer.lr=0.5", "the schedule would change: optimizer.lr was 0.01 and is 0.5"},
        {"train.train_iters=9", "the schedule would change: train.train_iters was 6 and is 9"},
    };
    for (int i = 0; i < PT_LENGTH(refused); i++)
        expect_refusal(text_of(JOB ON_TWO "%s", refused[i][0]), refused[i][1]);
    cr_expect_str_eq(curve(), before);
    const char *out = expect_exit(0, JOB ON_TWO "logger.log_interval=7").out;
    expect_contains(out, "changed    logger.log_interval: 100 -> 7\n");
    expect_contains(out, "changed    world_size: 1 -> 2\n");
    expect_contains(out, "changed    train.exit_interval: 2 -> ");
    cr_expect_eq(count_occurrences(out, "changed    "), 3, "%s", out);
}

Test(save_keys, the_schedule_is_the_checkpoints_or_the_new_one)
{
#define OTHER " optimizer.lr=0.05 scheduler.lr_decay_style=cosine "
    const char *want = whole_run();
    expect_exit(0, JOB STOP(2));
    expect_exit(0, JOB OTHER KEEP STOP(3));
    expect_refusal(JOB OTHER, "the schedule would change");
    expect_exit(0, JOB OTHER KEEP STOP(4));
    expect_exit(0, JOB OTHER KEEP STOP(5));
    expect_exit(0, JOB);
    cr_expect_str_eq(curve(), want);

    expect_exit(0, SIX OTHER);
    column lr = metric("lr");
    expect_exit(0, "rm -r saved; " JOB STOP(2));
    expect_exit(0, JOB OTHER OVERRIDE STOP(4));
    expect_exit(0, JOB OTHER);
    for (int i = 2; i < lr.count; i++)
        cr_expect_eq(metric("lr").values[i], lr.values[i]);
}

Test(save_keys, another_batch_size_keeps_the_samples_and_the_schedule)
{
    /* The weights hardly move, so a loss tells which samples it is of. */
#define BY_SAMPLES                                                                                 \
    QUICK "train.train_iters=null train.train_samples=12 optimizer.lr=1e-30 optimizer.min_lr=0 "
    expect_exit(0, BY_SAMPLES);
    column loss = metric("loss"), lr = metric("lr");
    expect_exit(0, BY_SAMPLES "checkpoint.save=saved" STOP(2));
    expect_exit(0, BY_SAMPLES "checkpoint.save=saved train.global_batch_size=4");
    cr_assert_eq(metric("loss").count, 4);
    for (int i = 2, first = 2; i < 4; i++, first += 2) {
        cr_expect_eq(metric("consumed_samples").values[i], 2 * first + 4);
        cr_expect_eq(metric("lr").values[i], lr.values[first]);
        cr_expect_float_eq(metric("loss").values[i],
                           (loss.values[first] + loss.values[first + 1]) / 2, 1e-5);
    }

    expect_exit(0, "rm -r saved; " JOB STOP(2));
    expect_refusal(JOB "train.global_batch_size=4",
                   "the schedule would change: train.global_batch_size");
    expect_exit(0, JOB KEEP "train.global_batch_size=4");
    cr_expect(metric("loss").count == 6 && metric("consumed_samples").values[5] == 2 * 2 + 4 * 4);
}

#define EVALUATED " dataset.split=8,1,1 validation.eval_iters=1 validation.eval_interval=2 "

Test(save_keys, each_evaluation_has_one_line_however_often_the_job_is_repeated)
{
    expect_exit(0, SIX EVALUATED);
    const char *want = curve();
    cr_assert(metric("valid_loss").count == 3 && metric("test_loss").count == 1);
    expect_exit(0, JOB EVALUATED STOP(2));
    expect_exit(0, JOB EVALUATED STOP(5) "&& rm -r saved/iter_000000[45]");
    expect_exit(0,
                JOB EVALUATED "&& sed -i '$d' metrics.jsonl && printf '{\"iter' >>metrics.jsonl");
    for (int repeat = 0; repeat < 2; repeat++) {
        outcome got = expect_exit(0, JOB EVALUATED);
        cr_expect(resumed_after(got) == 6 && !strstr(got.out, "saved \""), "%s", got.out);
        cr_expect_str_eq(curve(), want);
    }
}

Test(save_keys, evaluating_a_checkpoint_gives_the_loss_that_its_run_had)
{
#define QUANTISED                                                                                  \
    DELAYED EVALUATED "model.hidden_size=32 model.ffn_hidden_size=32 model.seq_length=16 "         \
                      "mixed_precision.fp8_amax_history_len=5 "                                    \
                      "mixed_precision.fp8_amax_compute_algo=most_recent "
    expect_exit(0, JOB QUANTISED STOP(4));
    double loss = metric("valid_loss").values[1];
    expect_exit(0, "rm metrics.jsonl; " JOB QUANTISED "validation.skip_train=true");
    cr_expect_eq(metric("valid_loss").values[0], loss);
    cr_expect_eq(metric("iteration").values[0], 4);
}
