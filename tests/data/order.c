/* Splits, the order of samples, and mock data. */
#include <math.h>

#include "base/count.h"
#include "base/random.h"
#include "data/fixture.h"
#include "data/shuffle.h"

/* Token i is i, so at length 1 a sample's first token is its place in the file. */
static pt_config *counting(int n_tokens)
{
    uint8_t bytes[256];
    for (int i = 0; i < n_tokens; i++)
        bytes[i] = (uint8_t)i;
    pt_config *config = config_for(write_bytes("counting", bytes, (size_t)n_tokens), 1);
    config->dataset.byte_tokens = true;
    return config;
}

Test(shuffle, is_a_permutation_at_every_size)
{
    static const int64_t counts[] = {1, 2, 3, 5, 16, 255, 256, 257, 1024, 1025, 65537};
    for (int c = 0; c < PT_LENGTH(counts); c++) {
        bool *seen = PT_NEW(test_arena(), bool, (size_t)counts[c]);
        int64_t n_distinct = 0;
        for (int64_t i = 0; i < counts[c]; i++) {
            int64_t to = pt_shuffle_at(7, counts[c], i);
            if (to >= 0 && to < counts[c] && !seen[to]) {
                seen[to] = true;
                n_distinct++;
            }
        }
        cr_expect_eq(n_distinct, counts[c]);
    }
}

Test(shuffle, makes_every_order_of_four_equally_likely)
{
    enum { DRAWS = 24000, EXPECTED = DRAWS / 24 };
    int counts[64] = {0};
    for (int draw = 0; draw < DRAWS; draw++) {
        int64_t code = 0;
        for (int i = 0; i < 3; i++)
            code = 4 * code + pt_shuffle_at(pt_random_at(1, draw), 4, i);
        counts[code]++;
    }
    int n_orders = 0;
    double chi_square = 0;
    for (int code = 0; code < 64; code++)
        if (counts[code]) {
            n_orders++;
            chi_square += pow(counts[code] - EXPECTED, 2) / EXPECTED;
        }
    cr_expect_eq(n_orders, 24);
    /* Chance exceeds this bound once in a thousand, at 23 degrees of freedom. */
    cr_expect_lt(chi_square, 49.7);
}

Test(shuffle, gives_odd_orders_of_sixteen_as_often_as_even_ones)
{
    int n_odd = 0;
    for (int draw = 0; draw < 1000; draw++) {
        uint64_t key = pt_random_at(1, draw);
        int n_inversions = 0;
        for (int i = 0; i < 16; i++)
            for (int j = 0; j < i; j++)
                n_inversions += pt_shuffle_at(key, 16, j) > pt_shuffle_at(key, 16, i);
        n_odd += n_inversions % 2;
    }
    /* Four standard errors. */
    cr_expect_float_eq(n_odd, 500, 63);
}

Test(shuffle, scatters_neighbours_over_a_64_bit_range)
{
    enum { N = 20000 };
    int64_t count = INT64_MAX / 3;
    double mean = 0, lagged = 0, previous = 0;
    for (int i = 0; i < N; i++) {
        double place = (double)pt_shuffle_at(3, count, i) / (double)count - 0.5;
        mean += place / N;
        lagged += place * previous / N;
        previous = place;
    }
    /* Four standard errors each. */
    cr_expect_float_eq(mean, 0, 0.0082);
    cr_expect_float_eq(lagged, 0, 0.0024);
}

Test(order, unshuffled_samples_wrap_at_the_end)
{
    pt_config *config = counting(12);
    config->dataset.seq_length = 3;
    cr_expect_arr_eq(order_of(config, PT_TRAIN, 0, 7), "\0\3\6\0\3\6\0", 7);
    cr_expect_arr_eq(order_of(config, PT_TRAIN, 3 * ((int64_t)1 << 40) + 1, 3), "\3\6\0", 3);
}

Test(order, each_epoch_takes_every_sample_in_an_order_of_its_own)
{
    enum { N = 50 };
    pt_config *config = counting(N + 1);
    config->dataset.shuffle = true;
    const char *order = order_of(config, PT_TRAIN, 0, 3 * N);
    for (int64_t epoch = 0; epoch < 3; epoch++) {
        for (int sample = 0; sample < N; sample++)
            cr_expect_not_null(memchr(order + epoch * N, sample, N));
        cr_expect_arr_neq(order + epoch * N, order + (epoch + 1) % 3 * N, N);
    }
    cr_expect_arr_eq(order_of(config, PT_TRAIN, 70, N), order + 70, N);
    config->dataset.random_seed++;
    const char *reseeded = order_of(config, PT_TRAIN, 0, N);
    cr_expect_arr_neq(reseeded, order, N);
    cr_expect_arr_neq(reseeded, order + N, N);
}

Test(order, evaluation_is_spread_over_its_split_and_never_changes)
{
    enum { N = 59, TAKEN = 20 };
    pt_config *config = counting(120);
    set_split(config, 1, 1, 0);
    config->dataset.shuffle = true;
    const char *order = order_of(config, PT_VALID, 0, TAKEN);
    int per_third[3] = {0};
    for (int i = 0; i < TAKEN; i++) {
        cr_assert(order[i] >= 60 && order[i] < 60 + N);
        per_third[(order[i] - 60) / 20]++;
    }
    cr_expect(per_third[0] && per_third[1] && per_third[2]);
    cr_expect_arr_eq(order_of(config, PT_VALID, N, TAKEN), order, TAKEN);
    config->dataset.random_seed++;
    cr_expect_arr_eq(order_of(config, PT_VALID, 0, TAKEN), order, TAKEN);
}

Test(split, one_document_splits_by_tokens_with_halves_rounded_to_even)
{
    static const int64_t tokens[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
    pt_config *config = counting(10);
    set_split(config, 1, 2, 1); /* Bounds at 2.5 and 7.5. */
    expect_split(config, PT_TRAIN, tokens, 2);
    expect_split(config, PT_VALID, tokens + 2, 6);
    expect_split(config, PT_TEST, tokens + 8, 2);
}

Test(split, one_without_a_sample_is_refused_only_if_the_run_uses_it)
{
    pt_config *config = counting(100);
    config->dataset.seq_length = 10;
    set_split(config, 90, 10, 0);
    expect_split(config, PT_VALID, NULL, 0);
    config->validation.eval_iters = 1;
    const char *message = refusal(config);
    expect_contains(message, text_of("validation split of \"%s\"", config->dataset.data_path));
    expect_contains(message, "10% of 100 tokens, which is 10 tokens");
    expect_contains(message, "seq_length + 1 = 11");

    set_split(config, 89, 11, 0);
    expect_split(config, PT_TEST, NULL, 0);
    set_split(config, 80, 19, 1);
    expect_contains(refusal(config), "test split");
    set_split(config, 0, 1, 0);
    expect_contains(refusal(config), "training split");
    config->validation.skip_train = true;
    expect_split(config, PT_TRAIN, NULL, 0);
}

/* Returns how many documents end in the sample. */
static int expect_counting_documents(const int32_t *tokens, int64_t length, int vocab_size, int eod)
{
    int n_ends = 0, n_wrong = 0;
    for (int64_t t = 1; t <= length; t++) {
        bool counts = tokens[t] == (tokens[t - 1] + 1) % vocab_size;
        bool starts = tokens[t - 1] == eod && tokens[t] == 1 % vocab_size;
        n_ends += !counts && tokens[t] == eod;
        n_wrong += !counts && !starts && tokens[t] != eod;
    }
    cr_expect_eq(n_wrong, 0);
    return n_ends;
}

Test(mock, documents_count_then_end_in_every_split_and_vocabulary)
{
    static const struct {
        int vocab_size, eod_id, eod;
    } cases[] = {{1, -1, 0}, {7, 3, 3}, {100, 50256, 99}, {50257, -1, 50256}};
    pt_config *config = config_for(NULL, 1 << 16);
    set_split(config, 999998, 1, 1);
    config->validation.eval_iters = 10;
    config->dataset.shuffle = true;
    for (int c = 0; c < PT_LENGTH(cases); c++) {
        config->model.vocab_size = cases[c].vocab_size;
        config->dataset.eod_id = cases[c].eod_id;
        pt_dataset *dataset = open_dataset(config);
        for (pt_split split = PT_TRAIN; split < PT_SPLIT_COUNT; split++) {
            int n_ends = expect_counting_documents(read_sample(dataset, config, split, 5), 1 << 16,
                                                   cases[c].vocab_size, cases[c].eod);
            cr_expect(n_ends > 15 || cases[c].vocab_size == 1);
        }
        pt_dataset_close(dataset);
    }
}

Test(mock, is_never_used_unasked)
{
    pt_config *config = config_for(NULL, 8);
    config->dataset.mock = false;
    pt_dataset *dataset;
    pt_error err;
    cr_assert_eq(pt_dataset_open(&dataset, config, &err), PT_ERR_INPUT);
    expect_contains(err.message, "dataset.mock");
}
