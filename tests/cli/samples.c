/* ptrain samples against what a run trains on, and updates that are passed over. */
#include <math.h>

#include "cli/saving.h"

#define BLEND " 'dataset.data_path=1 a.txt 2 b.txt' train.train_iters=6 "
#define SAMPLES PTRAIN " samples " TINY_FILE BLEND "model.num_layers=1 train.global_batch_size=2 "
#define ANY_SCHEDULE " scheduler.override_opt_param_scheduler=true "

static void write_texts(void)
{
    expect_exit(0, "head -c 900 " SOURCE_ROOT "/COPYING >a.txt; tail -c 700 " SOURCE_ROOT
                   "/COPYING >b.txt");
}

static const char *samples_of(int update, const char *settings)
{
    return expect_exit(0, text_of(SAMPLES "--json --update %d %s", update, settings)).out;
}

Test(samples, are_what_the_run_trained_on_and_lie_where_they_say)
{
    write_texts();
#define FROZEN " optimizer.lr=0 optimizer.min_lr=0 "
    outcome run = expect_exit(0, QUICK BLEND FROZEN ON_TWO);
    expect_contains(run.out, "33.3% of training from \"a.txt\": text, 900 tokens in 1 document; "
                             "the run takes 44 tokens, or 0.049 epochs");
    double loss = metric("loss").values[4], alone = 0;
    char *rest = text_of("%s", samples_of(5, ""));
    cr_assert_eq(count_occurrences(rest, "\n"), 2);
    for (int i = 0; i < 2; i++) {
        json_t *line = json_loads(strsep(&rest, "\n"), 0, NULL);
        const char *at =
            read_file(scratch_path(json_string_value(json_object_get(line, "file"))), NULL) +
            json_integer_value(json_object_get(line, "token_offset"));
        for (int t = 0; t < 12; t++)
            cr_expect_eq(json_integer_value(json_array_get(json_object_get(line, "tokens"), t)),
                         at[t]);
        cr_expect_str_eq(json_string_value(json_object_get(line, "text")), text_of("%.12s", at));
        json_decref(line);
        write_bytes("one.txt", at, 12);
        expect_exit(0, QUICK "dataset.data_path=one.txt train.train_iters=1");
        alone += metric("loss").values[0] / 2;
    }
    cr_expect_float_eq(alone, loss, 1e-5);
}

Test(samples, text_cannot_drive_the_terminal)
{
    write_bytes("odd.txt", "a\x1b[2J\0\nb\xc3\xa9\xff\r", 12);
    outcome got = expect_exit(0, SAMPLES "dataset.data_path=odd.txt --update 3");
    expect_contains(got.out, "sample 5: \"odd.txt\", token 0, document 0, epoch 5\ntokens: 97 27 ");
    expect_contains(got.out, "\n| a\\x1b[2J\\x00\n| b\xc3\xa9\\xff\\x0d\n");
    expect_exit(2, SAMPLES);
}

Test(samples, follow_the_batch_size_through_checkpoints)
{
    write_texts();
#define LARGER " checkpoint.save=saved train.global_batch_size=3 "
    expect_exit(0, QUICK BLEND "checkpoint.save=saved train.exit_interval=2");
    const char *second = samples_of(2, ""), *fourth = samples_of(4, LARGER);
    cr_expect(json_field(text_of("%.*s", (int)strcspn(fourth, "\n"), fourth), "sample") == 7);
    expect_exit(0, QUICK BLEND LARGER ANY_SCHEDULE);
    cr_expect_eq(metric("consumed_samples").values[2], 7);
    cr_expect_str_eq(samples_of(2, LARGER), second);
    cr_expect_str_eq(samples_of(4, "checkpoint.load=saved"), fourth);
    cr_expect_str_eq(samples_of(4, "checkpoint.load=saved checkpoint.finetune=true"),
                     samples_of(4, ""));
    expect_exit(0, "rm -r saved/iter_0000002");
    cr_expect_str_eq(samples_of(2, LARGER "dataset.shuffle=false"), second);
}

#define IN_ORDER " dataset.shuffle=false scheduler.lr_decay_iters=4 scheduler.lr_warmup_iters=2 "

Test(skipping, is_as_if_the_samples_were_not_there_also_across_a_resume)
{
    /* An update's last token is the next one's first, so all begin alike. */
    const char *kept[] = {".The first update's 22", ".and then the second's",
                          ".which a third follows"};
    const char *damaged = ".\xff\xff beyond the tokens.";
    write_text("kept.txt", text_of("%s%s%s.", kept[0], kept[1], kept[2]));
    write_text("all.txt", text_of("%s%s%s%s%s%s%s.", damaged, kept[0], kept[1], damaged, damaged,
                                  kept[2], damaged));
    expect_exit(0, QUICK IN_ORDER
                "model.vocab_size=200 dataset.data_path=kept.txt checkpoint.save=plain");
    column loss = metric("loss"), lr = metric("lr");

#define SKIPS                                                                                      \
    QUICK IN_ORDER "model.vocab_size=200 dataset.data_path=all.txt train.train_iters=7 "           \
                   "train.iterations_to_skip=[1,4-5,7] logger.log_interval=1 "
    outcome run = expect_exit(0, SKIPS);
    expect_contains(run.out, "update 4 is skipped, as train.iterations_to_skip asks");
    const char *want = curve();
    static const int as[] = {-1, 0, 1, -1, -1, 2, -1};
    cr_assert_eq(metric("loss").count, 7);
    for (int i = 0; i < 7; i++) {
        double got = metric("loss").values[i];
        cr_expect(as[i] < 0
                      ? isnan(got)
                      : got == loss.values[as[i]] && metric("lr").values[i] == lr.values[as[i]],
                  "update %d", i + 1);
        cr_expect_eq(metric("skipped").values[i], as[i] < 0);
        cr_expect_eq(metric("consumed_samples").values[i], 2 * i + 2);
    }
    static const int intervals[] = {1, 4, 0};
    for (int leg = 0; leg < 3; leg++)
        expect_exit(0, text_of(SKIPS ITERATION_GRAPH STEP_GRAPH
                               "model.cuda_graph_warmup_steps=1 checkpoint.save=saved "
                               "train.exit_interval=%d",
                               intervals[leg]));
    cr_expect_str_eq(curve(), want);
    expect_same_shards("saved/iter_0000007", "plain/iter_0000003");
}
