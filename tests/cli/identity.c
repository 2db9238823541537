/* A run never harms another's metrics or checkpoints, nor files that it did not write. */
#include "base/count.h"
#include "cli/saving.h"

#define SIX QUICK "train.train_iters=6 "
#define JOB SIX "checkpoint.save=saved checkpoint.save_interval=2 "
#define EVALUATED " dataset.split=8,1,1 validation.eval_iters=1 "

static const char *text_in(const char *name)
{
    return read_file(scratch_path(name), NULL);
}

Test(identity, other_runs_move_the_metrics_aside_and_a_resumed_run_takes_its_own_back)
{
    expect_exit(0, JOB EVALUATED STOP(4) "&& cp -r saved/iter_0000004 fourth");
    const char *const others[] = {
        SIX EVALUATED "checkpoint.save=second rng.seed=2",
        SIX EVALUATED "checkpoint.save=cooldown checkpoint.load=saved/iter_0000002",
        SIX EVALUATED "checkpoint.load=saved checkpoint.ckpt_step=2",
        SIX EVALUATED "checkpoint.pretrained_checkpoint=fourth validation.skip_train=true",
        "mkdir copy && cp -r saved/iter_0000002 copy && " JOB EVALUATED "checkpoint.save=copy",
    };
    const char *first = text_in("metrics.jsonl");
    for (int i = 0; i < PT_LENGTH(others); i++) {
        expect_contains(expect_exit(0, others[i]).out, "moved another run's metrics");
        const char *theirs = text_in("metrics.jsonl");
        cr_expect_eq(metric("loss").count, strstr(others[i], "skip_train") ? 0 : 6, "%d", i);
        cr_expect_str_eq(text_in(text_of("metrics.jsonl.%d", 2 * i + 1)), first, "%d", i);
        expect_exit(0, JOB EVALUATED "train.train_iters=4 "
                                     "scheduler.use_checkpoint_opt_param_scheduler=true");
        cr_expect_str_eq(text_in(text_of("metrics.jsonl.%d", 2 * i + 2)), theirs, "%d", i);
        cr_assert_eq(strncmp(text_in("metrics.jsonl"), first, strlen(first)), 0, "%d", i);
        first = text_in("metrics.jsonl");
    }
}

Test(identity, a_run_that_moves_with_its_folder_stays_the_same_run)
{
    expect_exit(0, JOB STOP(2) "&& mv saved moved && " JOB "checkpoint.save=moved");
    cr_expect_str_eq(names_in("."), ".stderr .stdout metrics.jsonl moved");
    cr_expect_eq(metric("loss").count, 6);
}

Test(identity, a_run_of_the_first_format_keeps_its_logs_and_its_retention)
{
#define VERSION_1 SOURCE_ROOT "/tests/checkpoint/version-1"
#define UPGRADED                                                                                   \
    PTRAIN " run " VERSION_1 "/config.yaml checkpoint.save=saved checkpoint.most_recent_k=1 "      \
           "logger.metrics_path=metrics.jsonl --device cpu --threads 1 --ranks 2 "
    const char *unnamed = "{\"iteration\": 1, \"loss\": 7}\n{\"iteration\": 2, \"loss\": 7}\n"
                          "{\"iteration\": 3, \"loss\": 7}\n";
    write_text("metrics.jsonl", unnamed);
    expect_exit(0, "mkdir saved && cp -r " VERSION_1 "/iter_* saved && chmod -R u+w saved");
    expect_refusal(UPGRADED "checkpoint.load=elsewhere", "did not begin from");
    expect_exit(0, UPGRADED STOP(3) "&& " UPGRADED
                                    "checkpoint.save=null validation.skip_train=true && " UPGRADED);
    cr_expect_str_eq(names_in("saved"), "iter_0000004");
    column loss = metric("loss");
    cr_expect(loss.count == 4 && loss.values[1] == 7 && loss.values[2] != 7);
    cr_expect_str_eq(text_in("metrics.jsonl.abandoned.1"), unnamed);
}

Test(identity, metrics_that_a_job_is_writing_are_refused_to_others)
{
    outcome got =
        expect_exit(0, "FAULT=stall FAULT_AT='2 sync metrics.jsonl' " FAULTY SAVES EVALUATED
                       ">log &" UNTIL("test -e stalled") SIX
                    ">out; echo $?; " SIX EVALUATED
                    "validation.skip_train=true >out; echo $?; touch go; wait $!");
    cr_expect_str_eq(got.out, "1\n1\n");
    cr_expect_eq(count_occurrences(got.err, "another job is writing logger.metrics_path"), 2);
    cr_expect_eq(metric("loss").count, 3);
}

Test(identity, going_back_keeps_the_later_metrics_and_the_evaluations_of_earlier_updates)
{
    expect_exit(0, JOB EVALUATED "validation.eval_iters=0");
    expect_exit(0, JOB EVALUATED "validation.skip_train=true checkpoint.ckpt_step=2");
    const char *whole = text_in("metrics.jsonl");
    expect_exit(0, JOB EVALUATED "checkpoint.ckpt_step=2" STOP(3));
    cr_expect_str_eq(text_in("metrics.jsonl.abandoned.1"), whole);
    cr_expect(metric("loss").count == 3 && metric("valid_loss").count == 1);
}

Test(identity, another_seed_does_not_take_over_a_folder)
{
    expect_exit(0, JOB STOP(2));
    const char *before = text_in("metrics.jsonl");
    expect_refusal(JOB ON_TWO "rng.seed=7 dataset.random_seed=1234",
                   "holds a run whose rng.seed is 1234, and not 7");
    cr_expect_str_eq(names_in("saved"), "iter_0000002");
    cr_expect_str_eq(text_in("metrics.jsonl"), before);
    cr_expect_eq(resumed_after(expect_exit(0, JOB "rng.seed=7 dataset.allow_data_change=true")), 2);
}

Test(identity, retention_deletes_only_what_the_run_wrote)
{
    expect_exit(0, JOB "checkpoint.save=other checkpoint.save_interval=1");
    expect_exit(0, JOB STOP(4));
    write_text("saved/iter_0000002/scores/notes.txt", "mine");
    write_text("saved/iter_0000000/notes.txt", "mine");
    expect_exit(0, "cp -r other/iter_0000001 saved && ln -s ../other/iter_0000003 saved && " JOB
                   "checkpoint.most_recent_k=1");
    cr_expect_str_eq(names_in("saved"),
                     "iter_0000000 iter_0000001 iter_0000002 iter_0000003 iter_0000006");
    cr_expect_str_eq(names_in("saved/iter_0000002"), "scores");
    expect_same_shards("saved/iter_0000001", "other/iter_0000001");
}

Test(identity, retention_waits_for_an_export)
{
#define KEEPING_ONE JOB ON_TWO "checkpoint.most_recent_k=1 "
    expect_exit(0, KEEPING_ONE STOP(2) "&& " PTRAIN " export saved want");
    const char *created = expect_exit(0, "FAULT_TRACE=trace " BUILD_ROOT
                                         "/tests/cli/ptrain-faulty export saved traced >log; "
                                         "grep -m1 '^make' trace | tr -d '\\n'")
                              .out;
    outcome got = expect_exit(
        0,
        text_of("rm -r traced; FAULT=stall FAULT_AT='1 %s' " BUILD_ROOT
                "/tests/cli/ptrain-faulty export saved traced >log &" UNTIL("test -e stalled")
                    KEEPING_ONE STOP(4) ">out; ls saved; touch go; wait $! && diff -r traced want",
                created));
    cr_expect_str_eq(got.out, "iter_0000002\niter_0000004\n");
    expect_exit(0, KEEPING_ONE);
    cr_expect_str_eq(names_in("saved"), "iter_0000006");
}

Test(identity, a_checkpoint_that_cannot_be_opened_is_not_taken_for_damaged)
{
    expect_exit(0, JOB STOP(4));
    const char *const paths[] = {"saved/iter_0000004/part-00000.safetensors",
                                 "saved/iter_0000004/manifest.json", "saved/iter_0000004"};
    for (int i = 0; i < PT_LENGTH(paths); i++) {
        expect_exit(0, text_of("mv %s away && ln -s unmounted %s", paths[i], paths[i]));
        expect_contains(expect_exit(3, JOB ON_TWO).err, paths[i]);
        expect_exit(3, PTRAIN " export saved hf");
        expect_exit(0, text_of("rm %s && mv away %s", paths[i], paths[i]));
    }
    cr_expect_eq(resumed_after(expect_exit(0, JOB)), 4);
}

Test(identity, a_url_never_becomes_a_folder)
{
    const char *const keys[] = {"checkpoint.save", "checkpoint.load",
                                "checkpoint.pretrained_checkpoint", "logger.metrics_path",
                                "logger.tensorboard_dir"};
    for (int i = 0; i < PT_LENGTH(keys); i++)
        expect_refusal(text_of(SIX "%s=s3://bucket/run", keys[i]), "is the URL");
    expect_refusal(JOB STOP(1) "&& " PTRAIN " export saved gs://bucket/model", "is a URL");
    expect_contains(expect_exit(2, SIX "--trace s3://bucket/trace.json").err, "is a URL");
    cr_expect_str_eq(names_in("."), ".stderr .stdout metrics.jsonl saved");
}
