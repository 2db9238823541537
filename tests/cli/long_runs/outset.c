/* `validate` gives the verdict that `run` gives on resuming. */
#include "base/count.h"
#include "cli/saving.h"

#define JOB " model.num_layers=1 train.global_batch_size=2 checkpoint.save=saved "
#define CHECK VALIDATE DISTOPT JOB
#define SNAPSHOT "find saved -printf '%p %s %T@\\n' | sort"

Test(outset, validate_refuses_what_run_refuses_in_the_same_words)
{
    static const char *const changes[] = {"model.hidden_size=36", "optimizer.lr=0.5", "rng.seed=2",
                                          "dataset.split=5,5,0", "checkpoint.ckpt_step=9"};
    expect_exit(0, QUICK SAVES STOP(2));
    for (int i = 0; i < PT_LENGTH(changes); i++) {
        outcome checked = expect_exit(1, text_of(CHECK "%s", changes[i]));
        const char *said =
            strstr(expect_exit(1, text_of(QUICK SAVES "%s", changes[i])).err, "ptrain: ");
        said += strlen("ptrain: ");
        expect_contains(checked.err, text_of("%.*s", (int)strcspn(said, "\n"), said));
        cr_expect_null(strstr(checked.out, "valid for"));
    }
    expect_contains(expect_exit(1, CHECK "rng.seed=2 --json").out, "\"rule\": \"start\"");
    expect_exit(1, CHECK "rng.seed=2 --ignore start");
}

Test(outset, an_empty_save_folder_is_enough_for_a_verdict)
{
    expect_exit(0, "mkdir saved");
    expect_contains(expect_exit(1, CHECK "checkpoint.load=gone").err, "\"gone\" has no checkpoint");
    expect_refusal(QUICK SAVES "checkpoint.load=gone", "\"gone\" has no checkpoint");
}

Test(outset, validate_foresees_a_jump_of_the_rate)
{
#define LONGER " train.train_iters=9 scheduler.override_opt_param_scheduler=true"
    expect_exit(0, QUICK SAVES);
    const char *foreseen = expect_exit(0, CHECK LONGER).out;
    const char *said = strstr(expect_exit(0, QUICK SAVES LONGER).out, "\nrate ");
    said += strspn(said, "\nrate ");
    expect_contains(foreseen,
                    text_of("rate %.*s\n  it JUMPS from", (int)strcspn(said, "\n"), said));
}

Test(outset, validate_says_where_a_run_starts_and_changes_nothing)
{
    cr_expect_null(strstr(expect_exit(0, CHECK).out, "would"));
    expect_exit(0, QUICK SAVES STOP(2));
    expect_contains(expect_exit(0, CHECK).out, "would resume after update 2 of 3");
    cr_expect_null(
        strstr(expect_exit(0, CHECK "dataset.data_path=unseen rng.seed=2").out, "would"));
    expect_exit(0, QUICK SAVES);
    expect_contains(expect_exit(0, CHECK).out, "has finished at update 3");

    expect_exit(0, "printf damage | dd of=saved/iter_0000003/part-00000.safetensors bs=1 "
                   "seek=9000 conv=notrunc");
    const char *before = expect_exit(0, SNAPSHOT).out;
    outcome checked = expect_exit(0, "flock saved/.lock " CHECK);
    expect_contains(checked.err, "iter_0000003\" cannot be used");
    expect_contains(checked.out, "would resume after update 2 of 3");
    cr_expect_str_eq(expect_exit(0, SNAPSHOT).out, before);
    expect_exit(1, CHECK "--strict");
    cr_expect_null(strstr(expect_exit(0, CHECK "--strict --ignore start-damaged").err, "iter_"));
    cr_expect_eq(resumed_after(expect_exit(0, QUICK SAVES)), 2);
}
