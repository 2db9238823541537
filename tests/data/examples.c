/* The order of examples through epochs and resumptions, and the reader of prepared folders. */
#include <inttypes.h>

#include "base/count.h"
#include "data/examples/prepared.h"
#include "data/fixture.h"

static pt_config *mock_config(int64_t n_examples, int64_t batch_size, double n_epochs)
{
    pt_config *config = config_for(NULL, 9);
    config->dataset.has_examples = true;
    config->dataset.mock_examples = n_examples;
    config->train.global_batch_size = batch_size;
    config->train.num_epochs = n_epochs;
    return config;
}

/* The rows of `count` samples, with a dash for filler. */
static const char *rows_of(const pt_dataset *dataset, int64_t first, int count)
{
    const char *text = "";
    for (int i = 0; i < count; i++) {
        pt_example example = pt_dataset_example(dataset, PT_TRAIN, first + i);
        text =
            example.n_sequences ? text_of("%s%" PRId64, text, example.row) : text_of("%s-", text);
    }
    return text;
}

/* Goes on through the history's JSON, as a run does. */
static const pt_dataset *resume(const pt_dataset *before, pt_batch_phase reached,
                                const pt_config *config, const char **harm)
{
    pt_data_history past;
    pt_error err;
    assert_ok(pt_data_history_read(&past, test_arena(),
                                   pt_data_history_write(test_arena(), pt_dataset_history(before)),
                                   &err),
              err);
    return pt_dataset_continued(test_arena(), lasting_dataset(config), &past, reached, harm);
}

Test(examples, an_epoch_ends_in_a_short_batch_or_drops_it)
{
    pt_config *config = mock_config(5, 3, 0);
    cr_expect_str_eq(rows_of(lasting_dataset(config), 0, 12), "01234-01234-");
    config->dataset.drop_last = true;
    cr_expect_str_eq(rows_of(lasting_dataset(config), 0, 9), "012012012");
    config->train.global_batch_size = 7;
    cr_expect_str_eq(rows_of(lasting_dataset(config), 0, 9), "01234--01");
    config = mock_config(5, 3, 2);
    config->dataset.drop_last = true;
    cr_expect_str_eq(rows_of(lasting_dataset(config), 0, 12), "01234-01234-");
}

Test(examples, each_epoch_is_another_permutation)
{
    pt_config *config = mock_config(10, 4, 2);
    config->dataset.shuffle = true;
    const pt_dataset *dataset = lasting_dataset(config);
    const char *epochs[] = {rows_of(dataset, 0, 12), rows_of(dataset, 12, 12)};
    cr_expect_str_neq(epochs[0], epochs[1]);
    for (int epoch = 0; epoch < 2; epoch++) {
        cr_expect_str_eq(epochs[epoch] + 10, "--");
        for (int row = 0; row < 10; row++)
            cr_expect(strchr(epochs[epoch], '0' + row), "%s", epochs[epoch]);
    }
}

Test(examples, a_fraction_of_an_epoch_is_rounded_up_to_an_update)
{
    static const double cases[][2] = {{1, 10}, {0.01, 1}, {1.1, 11}, {2.55, 26}, {0.7, 7}};
    for (int i = 0; i < PT_LENGTH(cases); i++)
        cr_expect_eq(
            pt_dataset_updates_left(lasting_dataset(mock_config(29, 3, cases[i][0])), 0, 0),
            (int64_t)cases[i][1], "%g epochs", cases[i][0]);
}

Test(examples, another_batch_size_neither_repeats_nor_misses_one)
{
    const char *harm;
    pt_batch_phase reached = {.iteration = 1, .consumed_samples = 3};
    const pt_dataset *next =
        resume(lasting_dataset(mock_config(8, 3, 2)), reached, mock_config(8, 4, 2), &harm);
    cr_expect_null(harm);
    cr_expect_str_eq(rows_of(next, 0, 19), "01234567---01234567");
    cr_expect_eq(pt_dataset_updates_left(next, 1, 3), 4);
    cr_expect_eq(pt_dataset_updates_left(next, 5, 19), 0);

    reached = (pt_batch_phase){.iteration = 4, .consumed_samples = 15};
    next = resume(next, reached, mock_config(8, 1, 2.75), &harm);
    cr_expect_str_eq(rows_of(next, 7, 14), "7---0123456701");
    cr_expect_eq(pt_dataset_updates_left(next, 4, 15), 4 + 6);
}

Test(examples, resuming_names_what_would_repeat_them)
{
    const pt_dataset *before = lasting_dataset(mock_config(8, 4, 2));
    const pt_batch_phase within = {.iteration = 1, .consumed_samples = 4};
    const pt_batch_phase between = {.iteration = 2, .consumed_samples = 8};
    pt_config *shuffled = mock_config(8, 4, 2);
    shuffled->dataset.shuffle = true;
    const char *harm;
    resume(before, within, shuffled, &harm);
    expect_contains(harm, "dataset.shuffle was false");
    resume(before, between, shuffled, &harm);
    cr_expect_null(harm);
    cr_expect_str_eq(rows_of(resume(before, within, mock_config(3, 4, 2), &harm), 4, 4), "012-");
    expect_contains(harm, "there were 8 examples, and there are 3");

    pt_config *stream = config_for(NULL, 9);
    stream->train.global_batch_size = 4;
    const pt_dataset *tokens = resume(before, within, stream, &harm);
    expect_contains(harm, "a run on examples would go on with a stream");
    cr_expect_str_eq(rows_of(resume(tokens, between, mock_config(8, 4, 2), &harm), 8, 4), "0123");
    expect_contains(harm, "would go on with examples");
}

/* Two examples for training, and one for validation. */
static void write_prepared(void)
{
    static const int32_t tokens[] = {1, 2, 3, 4, 5, 6, 7};
    static const uint8_t mask[] = {0, 0, 1, 0, 1, 0, 1};
    static const int64_t sequences[] = {0, 3, 5, 7}, members[] = {1, 0, 2};
    static const int64_t examples[] = {0, 1, 2, 3};
    write_bytes("p/tokens.bin", tokens, sizeof tokens);
    write_bytes("p/mask.bin", mask, sizeof mask);
    write_bytes("p/sequences.bin", sequences, sizeof sequences);
    write_bytes("p/members.bin", members, sizeof members);
    write_bytes("p/examples.bin", examples, sizeof examples);
    write_text("p/examples.json",
               "{\"ptrain_examples\": 1, \"kind\": \"single\", \"tokens\": 7, \"sequences\": 3, "
               "\"members\": 3, \"examples\": 3, \"splits\": {\"train\": {\"first\": 0, "
               "\"examples\": 2}, \"validation\": {\"first\": 2, \"examples\": 1}, \"test\": "
               "{\"first\": 3, \"examples\": 0}}, \"shown\": [[{\"text\": \"a\\u001b[2J\\nb\", "
               "\"target\": true}]]}");
}

static pt_config *prepared_config(void)
{
    pt_config *config = mock_config(0, 2, 1);
    config->dataset.prepared = scratch_path("p");
    return config;
}

Test(examples, prepared_ones_are_read_through_their_indexes_and_shown_as_text)
{
    write_prepared();
    const pt_dataset *dataset = lasting_dataset(prepared_config());
    pt_example example = pt_dataset_example(dataset, PT_TRAIN, 0);
    pt_sequence sequence = pt_example_sequence(&example, 0);
    cr_expect(sequence.length == 2 && sequence.tokens[0] == 4 && sequence.loss_mask[1]);
    example = pt_dataset_example(dataset, PT_VALID, 0);
    cr_expect_eq(pt_example_sequence(&example, 0).tokens[0], 6);
    cr_expect_eq(pt_dataset_example(dataset, PT_VALID, 1).n_sequences, 0);
    cr_expect_str_eq(pt_dataset_describe(dataset, test_arena(), 2, 0), "  target  | a\\x1b[2J\\nb");
}

static const char *refusal_of(const pt_config *config)
{
    pt_prepared prepared;
    pt_error err;
    cr_assert_eq(pt_prepared_open(&prepared, test_arena(), scratch_path("p"), config, &err),
                 PT_ERR_INPUT);
    return text_of("%s", err.message);
}

Test(examples, a_damaged_or_unfit_folder_is_refused_by_its_cause)
{
    static const struct {
        const char *file;
        int offset_bytes;
        uint8_t byte;
        const char *cause;
    } damages[] = {
        {"tokens.bin", 1, 1, "the token 257"},
        {"tokens.bin", 3, 0xff, "the token 4278190081"},
        {"tokens.bin", 28, 0, "tokens.bin is damaged"},
        {"mask.bin", 0, 1, "mask.bin is damaged"},
        {"mask.bin", 2, 0, "mask.bin is damaged"},
        {"mask.bin", 1, 2, "mask.bin is damaged"},
        {"sequences.bin", 8, 6, "sequences.bin is damaged"},
        {"sequences.bin", 24, 8, "sequences.bin is damaged"},
        {"members.bin", 0, 3, "members.bin is damaged"},
        {"members.bin", 7, 0x80, "members.bin is damaged"},
        {"examples.bin", 8, 0, "examples.bin is damaged"},
        {"examples.json", 0, '[', "examples.json is damaged"},
        {"examples.json", 20, '2', "a newer ptrain-tokenize"},
    };
    pt_config *config = prepared_config();
    for (int i = 0; i < PT_LENGTH(damages); i++) {
        write_prepared();
        patch_file(scratch_path(text_of("p/%s", damages[i].file)), damages[i].offset_bytes,
                   &damages[i].byte, 1);
        expect_contains(refusal_of(config), damages[i].cause);
    }
    write_prepared();
    config->dataset.seq_length = 2;
    expect_contains(refusal_of(config), "one has 3 tokens");
    config->dpo.beta = 0.1;
    expect_contains(refusal_of(config), "no preference pairs");
}
