/* The ways to write a blend, and a list of updates. */
#include "base/count.h"
#include "config/blend.h"
#include "config/loading.h"
#include "config/updates.h"
#include "support/reprint.h"

static loaded load_data(const char *keys)
{
    return load_yaml(text_of("dataset: {mock: false, %s}", keys), "");
}

Test(sources, every_spelling_gives_one_text_and_prints_back)
{
    static const char *const cases[][2] = {
        {"data_path: [3, a, 1, b]", "[3, \"a\", 1, \"b\"]"},
        {"data_path: ['3.0', a, '1', b]", "[3, \"a\", 1, \"b\"]"},
        {"data_path: \"3 a\\n 1  b\\n\"", "[3, \"a\", 1, \"b\"]"},
        {"blend: [[a, b], [3, 1]]", "[3, \"a\", 1, \"b\"]"},
        {"blend: [[a, b], null]", "[\"a\", \"b\"]"},
        {"data_path: a b", "[\"a\", \"b\"]"},
        {"data_path: 2 a", "a"},
        {"data_path: my text", "my text"},
        {"data_path: 1 b*", "1 b*"},
        {"data_path: '[ab]'", "[\"[ab]\"]"},
    };
    write_text("a", "text");
    write_text("1 by one", "text");
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        cr_expect_str_eq(accepted(load_data(cases[i][0]))->dataset.data_path, cases[i][1]);
        const char *file = SOURCE_ROOT "/tests/tiny.yaml";
        if (i % 3 == 0)
            expect_reads_back(
                (pt_config_request){&file, 1, .yaml = text_of("dataset: {%s}", cases[i][0])},
                cases[i][0]);
    }
}

Test(sources, any_path_survives_in_a_blend_for_each_split)
{
    const pt_config *config =
        accepted(load_data("blend_per_split: [[[a, 'b\", \\ ]'], [1e-3, 2]], null, [[c], null]]"));
    const char *text = config->dataset.blend_per_split;
    pt_blend train = pt_blend_read_split(test_arena(), text, PT_TRAIN);
    cr_assert(train.count == 2 && train.items[0].weight == 1e-3 && train.items[1].weight == 2);
    cr_expect_str_eq(train.items[1].path, "b\", \\ ]");
    cr_expect_eq(pt_blend_read_split(test_arena(), text, PT_VALID).count, 0);
    cr_expect_str_eq(pt_blend_read_split(test_arena(), text, PT_TEST).items->path, "c");
    cr_expect(config->dataset.split[PT_VALID] == 0 && config->dataset.split[PT_TEST] > 0);
}

Test(sources, a_malformed_blend_is_refused_and_an_unseen_path_is_named)
{
    static const char *const malformed[] = {
        "data_path: [1, a, b]",
        "data_path: [a, 1, b, 1]",
        "data_path: [0, a, 1, b]",
        "data_path: 1 a -1 b",
        "data_path: [.inf, a]",
        "data_path: '0,7 a 0,3 b'",
        "data_path: [70%, a, 30%, b]",
        "data_path: [a, null]",
        "blend: [[a, b], [1]]",
        "blend: [[a, b], [1, x]]",
        "blend: [[], null]",
        "blend_per_split: [a, b]",
        "blend_per_split: [[[a], [0]], null, null]",
    };
    for (int i = 0; i < PT_LENGTH(malformed); i++)
        expect_findings(load_data(malformed[i]), "bad-value", "blend");
    write_text("d/part_1.bin", "");
    expect_findings(load_data("data_path: [x, 'd/part_?', 'd/*.idx', base.yaml]"), "unseen-path",
                    "x, d/*.idx cannot be seen");
    expect_findings(load_data("blend_per_split: [base.yaml, y, null]"), "unseen-path", "y cannot");
}

Test(updates, are_numbers_from_one_and_ranges)
{
    const char *list = config_of("train.iterations_to_skip=[1e3,2,5-7]")->train.iterations_to_skip;
    for (int i = 0; i <= 1001; i++)
        cr_expect_eq(pt_updates_have(list, i), i == 2 || (i >= 5 && i <= 7) || i == 1000, "%d", i);
    expect_same(load("train.iterations_to_skip=[]"), "");
    static const char *const wrong[] = {"[0]",  "[-1]",  "[1.5]",  "[7-5]",
                                        "[1-]", "[[1]]", "[2.000]"};
    for (int i = 0; i < PT_LENGTH(wrong); i++)
        expect_findings(load(text_of("train.iterations_to_skip=%s", wrong[i])), "bad-value",
                        "from 1");
}

Test(lists, take_loose_spaces_and_flags_but_no_point_for_thousands)
{
    cr_expect_eq(accepted(load_data("split: '3 , 1'"))->dataset.split[PT_VALID], 0.25);
    expect_findings(load("dataset.split=3,,1"), "bad-value", "commas");
    const pt_config *config = config_of(
        "model.num_layers=2 model.window_size=[4,0] model.window_attn_skip_freq=[False,True]");
    cr_expect_str_eq(pt_layers_to_text(test_arena(), &config->model).windowed, "01");
    expect_findings(load("model.window_size=[4.000,0]"), "window", "4.000");
}

Test(sources, a_saved_file_may_count_the_sequences_of_thousands)
{
    enum { COUNT = 10000, MOST_LINE_BYTES = 40 };
    char *yaml = PT_NEW(test_arena(), char, (size_t)(COUNT + 1) * MOST_LINE_BYTES);
    char *end = stpcpy(yaml, "dataset:\n  sequences_per_dataset:\n");
    for (int i = 0; i < COUNT; i++)
        end += snprintf(end, MOST_LINE_BYTES, "    /data/part.%d: [4, 5]\n", i);
    expect_findings(load_yaml(yaml, ""), "", "");
}
