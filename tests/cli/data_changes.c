/* A run that is resumed with other data, against what `ptrain samples` says of it. */
#include "base/count.h"
#include "checkpoint/format/manifest.h"
#include "cli/saving.h"

#define JOB                                                                                        \
    " train.train_iters=6 optimizer.lr=0 optimizer.min_lr=0 checkpoint.save=saved "                \
    "train.exit_interval=2 scheduler.override_opt_param_scheduler=true "
#define LEG QUICK JOB
#define SAMPLES PTRAIN " samples " TINY_FILE JOB "model.num_layers=1 train.global_batch_size=2 "
#define FIRST " 'dataset.data_path=3 a.txt 1 b.txt' "
#define SECOND " 'dataset.data_path=1 c.txt 2 a.txt' train.global_batch_size=6 "

static void write_texts(void)
{
    expect_exit(0, "seq 100 199 >a.txt; seq 200 299 >b.txt; seq 300 399 >c.txt");
}

TestSuite(data_changes, .init = write_texts);

static const char *samples_of(int update, const char *settings)
{
    return expect_exit(0, text_of(SAMPLES "--json --update %d %s", update, settings)).out;
}

static void expect_no_repeat(const char *lines)
{
    for (const char *at = lines; (at = strstr(at, "\"epoch\"")); at++) {
        const char *place = text_of("%.*s", (int)(strstr(at, "\"byte_offset\"") - at), at);
        cr_expect_eq(count_occurrences(lines, place), 1, "%s", place);
    }
}

/* The mean of the frozen model's losses on each of these samples alone. */
static double mean_loss_of(const char *lines)
{
    double sum = 0;
    int count = count_occurrences(lines, "\n");
    for (char *rest = text_of("%s", lines); *rest;) {
        json_t *line = json_loads(strsep(&rest, "\n"), 0, NULL);
        write_text("one.txt", json_string_value(json_object_get(line, "text")));
        json_decref(line);
        expect_exit(0, QUICK "dataset.data_path=one.txt train.train_iters=1 "
                             "logger.metrics_path=null logger.log_interval=1 >log; "
                             "grep -o 'lm loss: [^ ]*' log | cut -c10- >loss");
        sum += strtod(read_file(scratch_path("loss"), NULL), NULL);
    }
    return sum / count;
}

/* Removes a checkpoint's history of data, which format 1 lacks. */
static void forget_data(int update)
{
    const char *name = text_of("saved/iter_%07d/" PT_MANIFEST, update);
    pt_manifest manifest;
    pt_error err;
    assert_ok(pt_manifest_read(&manifest, test_arena(), scratch_path(name), &(bool){0}, &err), err);
    manifest.data_record = NULL;
    write_text(name, pt_manifest_text(test_arena(), &manifest));
}

static void expect_a_new_blend_to_go_on(bool has_record)
{
    expect_exit(0, LEG FIRST);
    const char *before = text_of("%s%s", samples_of(1, FIRST), samples_of(2, FIRST));
    if (!has_record)
        forget_data(2);
    const char *foretold = samples_of(4, SECOND);
    cr_expect_str_empty(expect_exit(0, LEG SECOND ON_TWO).err);
    cr_expect_float_eq(metric("loss").values[3], mean_loss_of(foretold), 1e-5);
    expect_exit(0, "rm -r saved/iter_0000002; " LEG FIRST);

    const char *all = "";
    for (int update = 1; update <= 6; update++)
        all = text_of("%s%s", all, samples_of(update, "dataset.data_path=b.txt"));
    cr_expect_eq(count_occurrences(all, "\n"), 20);
    expect_contains(all, foretold);
    if (has_record)
        expect_contains(all, before);
    expect_no_repeat(all);
}

Test(data_changes, a_new_blend_trains_on_what_was_foretold_and_repeats_nothing)
{
    expect_a_new_blend_to_go_on(true);
}

Test(data_changes, so_it_does_after_a_checkpoint_without_a_record)
{
    expect_a_new_blend_to_go_on(false);
}

Test(data_changes, that_would_repeat_samples_are_refused_until_the_key_accepts_them)
{
    expect_exit(0, LEG FIRST);
    const char *second = samples_of(2, FIRST);
    expect_contains(expect_exit(1, LEG FIRST ON_TWO "dataset.random_seed=5").err,
                    "set dataset.allow_data_change=true");
    expect_exit(1, SAMPLES FIRST "dataset.seq_length=8 --update 3");
    expect_contains(expect_exit(1, LEG "dataset.data_path=null dataset.mock=true").err,
                    "would go on with mock data");
    cr_expect_str_eq(names_in("saved"), "iter_0000002");

    expect_exit(0,
                QUICK "checkpoint.load=saved validation.skip_train=true dataset.split=0,1,0 "
                      "dataset.data_path=a.txt validation.eval_iters=1 logger.metrics_path=null");
    expect_contains(expect_exit(1, "seq 9 >>b.txt; " LEG FIRST).err, "it had 400 tokens in 1 file");
#define SHORTER FIRST "model.seq_length=8 "
    expect_contains(expect_exit(0, LEG SHORTER "dataset.allow_data_change=true").err,
                    "THE DATA HAS CHANGED");
    cr_expect_str_empty(expect_exit(0, LEG SHORTER).err);
    cr_expect_str_eq(samples_of(2, SHORTER), second);
}

Test(data_changes, a_wholly_new_corpus_needs_a_folder_of_its_own)
{
    expect_exit(0, LEG FIRST);
    expect_contains(expect_exit(1, LEG "dataset.data_path=c.txt").err, "none of these sources");
    outcome branch = expect_exit(0, LEG "dataset.data_path=c.txt checkpoint.load=saved "
                                        "checkpoint.save=branch logger.metrics_path=null");
    cr_expect_eq(resumed_after(branch), 2);
}

Test(data_changes, without_a_record_data_may_move_but_not_grow)
{
    const char *third = samples_of(3, "'dataset.data_path=3 a.txt 1 b.txt'");
    expect_exit(0, LEG FIRST);
    forget_data(2);
    cr_expect_str_eq(samples_of(3, FIRST), third);
    expect_exit(0, "mkdir moved; mv a.txt b.txt moved");
    cr_expect_str_eq(
        expect_exit(0, "cd moved; " SAMPLES FIRST "checkpoint.save=../saved --json --update 3").out,
        third);
#define MOVED " 'dataset.data_path=3 moved/a.txt 1 moved/b.txt' "
    cr_expect_str_eq(expect_exit(0, SAMPLES MOVED "--json --update 3 | sed s,moved/,,g").out,
                     third);
    expect_contains(expect_exit(1, LEG "dataset.data_path=moved/a.txt").err, "cannot be opened");
    expect_contains(expect_exit(1, "mv moved/* .; seq 9 >>b.txt; " LEG FIRST).err,
                    "held 800 tokens and now hold 818");
}

Test(data_changes, without_a_record_the_metrics_tell_where_the_batch_size_changed)
{
    expect_exit(0, LEG FIRST);
    const char *second = samples_of(2, FIRST);
    expect_exit(0, LEG FIRST "train.global_batch_size=3");
    forget_data(2);
    forget_data(4);
    cr_expect_str_eq(samples_of(2, FIRST), second);
    expect_contains(expect_exit(1, "rm -r saved/iter_0000002; " SAMPLES FIRST "--update 2").err,
                    "changed between updates 0 and 4");
    cr_expect_str_eq(samples_of(2, FIRST "logger.metrics_path=metrics.jsonl"), second);
}
