/* Several sources at once, and the order in which they are taken. */
#include <math.h>
#include <unistd.h>

#include "base/count.h"
#include "base/random.h"
#include "data/fixture.h"
#include "data/interleave.h"

/* Draws weights that are even, or of which one dwarfs the rest, or of which some are 0. */
static const int64_t *random_sums(int draw, int n_sources)
{
    int64_t *sums = PT_NEW(test_arena(), int64_t, n_sources + 1);
    for (int i = 0; i < n_sources; i++) {
        uint64_t bits = pt_random_at(pt_random_at(5, draw), i);
        int64_t weight = draw % 3 ? (int64_t)(bits % 40) : (int64_t)1 << bits % 10;
        sums[i + 1] = sums[i] + weight + (i == 0);
    }
    return sums;
}

Test(interleave, takes_each_source_in_turn_and_never_strays_from_its_weight)
{
    for (int draw = 0; draw < 60; draw++) {
        int n = 1 + draw % 20;
        const int64_t *sums = random_sums(draw, n);
        int64_t taken[20] = {0}, n_wrong = 0;
        double worst = 0;
        for (int64_t position = 0, before; position < sums[n]; position++) {
            int source = pt_interleave_at(sums, n, position, &before);
            n_wrong += before != taken[source]++;
            n_wrong += pt_interleave_taken(sums, n, source, position + 1) != taken[source];
            for (int i = 0; i < n; i++) {
                double due = (double)((sums[i + 1] - sums[i]) * (position + 1)) / (double)sums[n];
                worst = fmax(worst, fabs((double)taken[i] - due));
            }
        }
        for (int i = 0; i < n; i++)
            n_wrong += taken[i] != sums[i + 1] - sums[i];
        cr_expect_eq(n_wrong, 0, "draw %d", draw);
        cr_expect_leq(worst, n <= 2 ? 0.5 + 1e-9 : 2, "draw %d is off by %g", draw, worst);
    }
}

Test(interleave, is_exact_at_any_position)
{
    static const int64_t sums[] = {0, 300000000000, 500000000000, 1000000000000};
    int64_t periods = 4000000, near, far;
    for (int position = 0; position < 20; position++) {
        int i = pt_interleave_at(sums, 3, position, &near);
        cr_expect_eq(pt_interleave_at(sums, 3, periods * sums[3] + position, &far), i);
        cr_expect_eq(far, near + periods * (sums[i + 1] - sums[i]));
    }
}

/* At length 1, a sample's first token tells its source and its place there. */
static pt_config *blend_of(const char *list)
{
    write_text("a", "abcdefghijklmnopq");
    write_text("b", "ABCDEFGHI");
    write_text("c", "01234");
    cr_assert_eq(chdir(scratch_path(".")), 0);
    return config_for(list, 1);
}

static const char *describe(const pt_config *config, int index, int64_t n_trained)
{
    pt_dataset *dataset = open_dataset(config);
    const char *line = pt_dataset_describe(dataset, test_arena(), index, n_trained);
    pt_dataset_close(dataset);
    return line ? line : "";
}

Test(blend, follows_its_weights_however_they_are_scaled_and_wraps_each_source)
{
    pt_config *config = blend_of("[1, \"a\", 3, \"c\"]");
    cr_expect_str_eq(order_of(config, PT_TRAIN, 0, 12), "0a123b012c30");
    cr_expect_str_eq(order_of(config, PT_TRAIN, 5, 7), "b012c30");
    cr_expect_str_eq(describe(config, 1, 12), "75% of training from \"c\": text, 5 tokens in 1 "
                                              "document; the run takes 9 tokens, or 2.25 epochs");
    cr_expect_str_eq(describe(config, 2, 12), "");
    cr_expect_str_eq(order_of(blend_of("[0.1, \"a\", 0.2, \"b\", 0.7, \"c\"]"), PT_TRAIN, 0, 99),
                     order_of(blend_of("[3, \"a\", 6, \"b\", 21, \"c\"]"), PT_TRAIN, 0, 99));
}

Test(blend, by_size_takes_every_sample_once_an_epoch)
{
    pt_config *config = blend_of("[\"a\", \"b\", \"c\"]");
    config->dataset.shuffle = true;
    for (int epoch = 0; epoch < 3; epoch++) {
        const char *order = order_of(config, PT_TRAIN, 28 * epoch, 28);
        for (const char *want = "abcdefghijklmnopABCDEFGH0123"; *want; want++)
            cr_expect(strchr(order, *want), "%c is not in %s", *want, order);
        cr_expect_str_neq(order, order_of(config, PT_TRAIN, 28 * epoch + 28, 28));
    }
}

Test(blend, each_source_is_split_and_only_one_with_a_weight_must_give_a_sample)
{
    pt_config *config = blend_of("[1, \"a\", 1, \"b\"]");
    set_split(config, 3, 1, 0);
    config->validation.eval_iters = 1;
    cr_expect_str_eq(order_of(config, PT_VALID, 0, 8), "nHoHpHnH");
    config->dataset.data_path = "[1, \"a\", 1, \"c\"]";
    expect_contains(refusal(config), "the validation split of \"c\" holds no whole sample");
    config->dataset.data_path = "[\"c\", \"a\"]";
    cr_expect_str_eq(order_of(config, PT_VALID, 0, 4), "nopn");
    config->dataset.data_path = "[\"a\", \"absent\"]";
    expect_contains(refusal(config), "cannot open \"absent\"");
}

Test(blend, one_for_each_split_takes_its_sources_whole)
{
    pt_config *config = blend_of(NULL);
    config->dataset.blend_per_split = "[1, \"b\", 1, \"c\"], [], [\"a\"]";
    set_split(config, 1, 0, 1);
    cr_expect_str_eq(order_of(config, PT_TRAIN, 0, 18), "A0B1C2D3E0F1G2H3A0");
    cr_expect_str_eq(order_of(config, PT_TEST, 0, 17), "abcdefghijklmnopa");
    cr_expect_str_eq(describe(config, 2, 9),
                     "100% of test from \"a\": text, 17 tokens in 1 document");
    config->dataset.seq_length = 5;
    expect_contains(refusal(config), "\"c\" holds no whole sample");
}
