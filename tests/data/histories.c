/* Each source continues from its own position when a run resumes on other data. */
#include <stdio.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/count.h"
#include "base/random.h"
#include "data/fixture.h"
#include "support/seed.h"

/* At length 1, a sample's first token tells its source and its place there. */
static const char *const texts[] = {"abcdefghijklmnopq", "ABCDEFGHI", "012345", "!#$%&()*+,-"};
static const char *const names[] = {"a", "b", "c", "d"};

static void write_sources(void)
{
    for (int i = 0; i < PT_LENGTH(texts); i++)
        write_text(names[i], texts[i]);
    cr_assert_eq(chdir(scratch_path(".")), 0);
}

TestSuite(history, .init = write_sources);

typedef struct {
    const char *record; /* The saved history; NULL before the first update. */
    pt_batch_phase reached;
    const char *taken; /* The first token of every sample so far. */
    const char *harm;  /* Why the latest resume would be refused, or empty. */
} run;

static pt_config *shuffled(const char *sources)
{
    pt_config *config = config_for(sources, 1);
    config->dataset.shuffle = true;
    return config;
}

static pt_data_history history_of(run r)
{
    pt_data_history history;
    pt_error err;
    assert_ok(pt_data_history_read(&history, test_arena(), r.record, &err), err);
    return history;
}

/* Resumes from the saved history, and makes one update of `size` samples. */
static run resume(run r, pt_config *config, int size)
{
    config->train.global_batch_size = size;
    pt_dataset *opened = open_dataset(config), *dataset = opened;
    const char *harm = NULL;
    if (r.record) {
        pt_data_history past = history_of(r);
        dataset = pt_dataset_continued(test_arena(), opened, &past, r.reached, &harm);
    }
    for (int i = 0; i < size; i++)
        r.taken = text_of("%s%c", r.taken ? r.taken : "",
                          read_sample(dataset, config, PT_TRAIN, r.reached.consumed_samples++)[0]);
    r.reached.iteration++;
    r.record = pt_data_history_write(test_arena(), pt_dataset_history(dataset));
    r.harm = harm ? harm : "";
    pt_dataset_close(opened);
    return r;
}

static const char *only_of(const char *taken, const char *text)
{
    char *kept = text_of("%s", taken), *end = kept;
    for (; *taken; taken++)
        if (strchr(text, *taken))
            *end++ = *taken;
    *end = '\0';
    return kept;
}

static void expect_whole_epochs(const char *taken, const char *text)
{
    size_t n_samples = strlen(text) - 1;
    const char *own = only_of(taken, text);
    for (size_t i = 0; own[i]; i++)
        cr_assert_null(memchr(own + i - i % n_samples, own[i], i % n_samples),
                       "%c repeats within an epoch of %s", own[i], own);
}

/* What `ptrain samples` does for a past update. */
static const char *recall(run r, const pt_config *config, int64_t update)
{
    pt_data_history past = history_of(r);
    pt_batch_phase batch;
    cr_assert(pt_data_history_batch(&batch, &past, update));
    pt_dataset *opened = open_dataset(config);
    const pt_dataset *then;
    pt_error err;
    const char *taken = "";
    if (pt_dataset_recalled(&then, test_arena(), opened, &past, batch, &err) != PT_OK)
        taken = text_of("%s", err.message);
    else
        for (int64_t i = 0; i < batch.size; i++)
            taken = text_of("%s%c", taken,
                            read_sample(then, config, PT_TRAIN, batch.consumed_samples + i)[0]);
    pt_dataset_close(opened);
    return taken;
}

static const char *random_blend(uint64_t key)
{
    int count = 1 + (int)(pt_random_at(key, 0) % 4), first = (int)(pt_random_at(key, 1) % 4);
    int step = pt_random_at(key, 2) % 2 ? 1 : 3;
    bool is_by_size = pt_random_at(key, 3) % 3 == 0;
    const char *list = "";
    for (int i = 0; i < count; i++)
        list = text_of("%s%s%s\"%s\"", list, i ? ", " : "",
                       is_by_size ? "" : text_of("%d, ", 1 + (int)(pt_random_at(key, 4 + i) % 9)),
                       names[(first + i * step) % 4]);
    return text_of("[%s]", list);
}

Test(history, any_changes_of_blend_repeat_and_skip_nothing_and_are_all_remembered)
{
    for (int draw = 0; draw < 30; draw++) {
        run r = {0};
        for (int i = 0; i < 12; i++) {
            uint64_t key = pt_random_at(pt_random_at(test_seed(), draw), i);
            r = resume(r, shuffled(random_blend(key)), 1 + (int)(key % 11));
            cr_assert_str_empty(r.harm);
        }
        for (int i = 0; i < PT_LENGTH(texts); i++)
            expect_whole_epochs(r.taken, texts[i]);
        const char *recalled = "";
        for (int update = 1; update <= 12; update++)
            recalled = text_of("%s%s", recalled, recall(r, config_for("c", 1), update));
        cr_expect_str_eq(recalled, r.taken);
    }
}

/* Checkpoints of format 1 rely on this order, which is that of the versions that wrote them. */
Test(history, an_unchanged_blend_keeps_its_order_wherever_it_stops_and_moves)
{
    static const char *const cases[][3] = {
        {"[3, \"a\", 2, \"b\"]", "[3, \"moved\", 2, \"b\"]", "aCfHocFbDkgAdGjmBlEneGiFphCbEn"},
        {"[\"b\", \"a\"]", "[\"b\", \"moved\"]", "iAhoFlkHgbCecBnaEjfGpmDdiBplAm"},
    };
    write_text("moved", texts[0]);
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        run r = resume(resume((run){0}, shuffled(cases[i][0]), 7), shuffled(cases[i][1]), 23);
        cr_expect_str_eq(r.taken, cases[i][2]);
        cr_expect_str_empty(r.harm);
        cr_expect_eq(history_of(r).n_blends, 1);
    }
}

Test(history, a_blend_by_size_ends_its_epoch_with_a_source_that_joined_late)
{
    run r = resume(resume((run){0}, shuffled("a"), 13), shuffled("[\"a\", \"b\"]"), 11 + 24);
    cr_expect_eq(strlen(only_of(text_of("%.24s", r.taken), texts[0])), 16);
    cr_expect_eq(strlen(only_of(r.taken, texts[0])), 32);
}

Test(history, a_corpus_that_is_named_twice_keeps_both_places)
{
    const char *twice = "[1, \"a\", 2, \"a\"]";
    run r = resume(resume((run){0}, shuffled(twice), 5), shuffled(twice), 9);
    cr_expect_str_eq(r.taken, resume((run){0}, shuffled(twice), 14).taken);
    cr_expect_str_empty(r.harm);
}

Test(history, another_cut_or_order_of_a_source_that_was_read_is_named_once)
{
    run r = resume((run){0}, shuffled("a"), 3);
    pt_config *changed[] = {shuffled("a"), shuffled("a"), shuffled("a"), shuffled("a"),
                            shuffled(NULL)};
    changed[0]->dataset.random_seed = 7;
    changed[1]->dataset.shuffle = false;
    changed[2]->dataset.seq_length = 2;
    set_split(changed[3], 3, 1, 0);
    static const char *const causes[] = {"was 0 and is 7", "dataset.shuffle was true",
                                         "dataset.seq_length was 1 and is 2",
                                         "dataset.split gave training 17", "with mock data"};
    for (int i = 0; i < PT_LENGTH(changed); i++) {
        run after = resume(r, changed[i], 1);
        expect_contains(after.harm, causes[i]);
        cr_expect_str_empty(resume(after, changed[i], 1).harm);
        cr_expect_str_not_empty(resume(after, shuffled("a"), 1).harm);
        cr_expect_str_eq(recall(after, shuffled("b"), 1), r.taken);
    }
}

Test(history, what_changes_no_sample_is_free)
{
    pt_config *config = config_for("a", 1);
    set_split(config, 2, 2, 0);
    run r = resume((run){0}, config, 3);
    config->dataset.random_seed = 7;
    set_split(config, 2, 1, 1);
    r = resume(r, config, 2);
    cr_expect_str_eq(r.taken, "abcde");
    cr_expect_str_empty(r.harm);
    config = shuffled("b");
    config->dataset.seq_length = 4;
    cr_expect_str_empty(resume(r, config, 1).harm);
}

Test(history, files_that_were_added_renamed_replaced_or_regrouped_are_noticed)
{
    write_text("f/1", "abcd");
    write_text("f/2", "efgh");
    run r = resume((run){0}, config_for("f", 1), 6);
    expect_contains(resume(r, config_for("f/2", 1), 1).harm,
                    "repeat data that the run read in \"f\"");
    expect_contains(resume(r, config_for("[\"f\", \"f/2\"]", 1), 1).harm, "would repeat data");

    write_text("f/3", "ijkl");
    run grown = resume(r, config_for("f", 1), 4);
    expect_contains(grown.harm, "(it had 8 tokens in 2 files, and has 12 tokens in 3 files)");
    cr_expect_str_eq(grown.taken, "abcdefghij");
    cr_assert_eq(rename("f/3", "three"), 0);

    cr_assert_eq(rename("f/1", "f/9"), 0);
    expect_contains(resume(r, config_for("f", 1), 1).harm, "renamed");
    cr_expect_str_eq(recall(r, config_for("a", 1), 1), "abcdef");
    cr_assert_eq(rename("f/9", "f/1"), 0);

    write_text("f/2", "efGH");
    run mended = resume(r, config_for("f", 1), 1);
    expect_contains(mended.harm, "replaced");
    cr_expect_str_eq(mended.taken, "abcdefG");
    expect_contains(recall(r, config_for("f", 1), 1), "1 of 2 files have changed or gone");
}

Test(history, a_corpus_that_has_grown_is_noticed_under_another_name)
{
    const char *start = text_of("%-3000s", "start");
    write_text("first", start);
    run r = resume((run){0}, config_for("first", 1), 5);
    write_text("second", text_of("%s and more", start));
    cr_assert_eq(unlink("first"), 0);
    expect_contains(resume(r, config_for("second", 1), 1).harm, "would repeat data");
    cr_expect_str_eq(recall(r, config_for("second", 1), 1), "start");
}

Test(history, a_file_that_is_rewritten_during_a_run_is_noticed_but_one_that_is_touched_is_not)
{
    pt_config *config = config_for("a", 1);
    pt_dataset *dataset = open_dataset(config);
    cr_assert_eq(utimes("a", (struct timeval[2]){{.tv_sec = 1}, {.tv_sec = 1}}), 0);
    cr_expect_eq(read_sample(dataset, config, PT_TRAIN, 2)[0], 'c');
    patch_file("a", 9, "J", 1);
    cr_assert_eq(utimes("a", (struct timeval[2]){{.tv_sec = 2}, {.tv_sec = 2}}), 0);
    pt_error err;
    cr_expect_eq(pt_dataset_read(dataset, PT_TRAIN, 2, (int32_t[2]){0}, &err), PT_ERR_RUN);
    expect_contains(err.message, "\"a\" has been rewritten");
    pt_dataset_close(dataset);
}

static pt_config *per_split(const char *lists)
{
    pt_config *config = shuffled(NULL);
    config->dataset.blend_per_split = lists;
    return config;
}

Test(history, data_keeps_to_its_side_of_the_split)
{
    run r = resume((run){0}, per_split("[\"a\"], [\"b\"], []"), 3);
    r = resume(r, per_split("[\"d\"], [\"c\"], []"), 3);
    cr_expect_str_empty(r.harm);
    expect_contains(resume(r, per_split("[\"a\", \"b\"], [\"c\"], []"), 1).harm,
                    "\"b\" would train on data that was held out");
    expect_contains(resume(r, per_split("[\"d\"], [\"a\"], []"), 1).harm,
                    "\"a\" would hold out data that was for training");
    cr_expect_str_empty(resume(r, shuffled("a"), 1).harm);
}

Test(history, a_record_with_any_digit_changed_is_refused_or_can_be_followed)
{
    run r = resume(resume((run){0}, shuffled("[\"a\", \"b\"]"), 3),
                   shuffled("[1, \"b\", 2, \"c\"]"), 4);
    int n_refused = 0;
    for (size_t at = 0; r.record[at]; at++) {
        for (const char *digit = "09"; *digit && strchr("0123456789", r.record[at]); digit++) {
            char *text = text_of("%s", r.record);
            text[at] = *digit;
            pt_data_history history;
            if (pt_data_history_read(&history, test_arena(), text, &(pt_error){{0}}) != PT_OK) {
                n_refused++;
                continue;
            }
            for (int number = 0; number < 20; number++) {
                pt_sample_choice sample = pt_data_history_sample(&history, number);
                const pt_source_cut *source = &history.sources[sample.source];
                cr_assert_lt(sample.first_token + source->seq_length, source->content.n_tokens);
            }
        }
    }
    cr_expect_gt(n_refused, 0);
}
