/* A corpus's record of its tokenizer against the model's, and the pad token. */
#include <unistd.h>

#include "base/count.h"
#include "data/fixture.h"
#include "data/pairs.h"

#define VOCAB "\"a\": 0, \"b\": 1, \"ab\": 2"
#define MERGE "[\"a\", \"b\"]"
#define ADDED(id, content) "{\"id\": " #id ", \"content\": \"" content "\"}"

static void write_corpus(void)
{
    cr_assert_eq(chdir(scratch_path(".")), 0);
    write_documents("d", "one.|two.");
    write_record("d", tokenizer_json(VOCAB, MERGE, ADDED(3, "<end>") "," ADDED(4, "<spare>")), "3",
                 -1);
}

TestSuite(tokenizers, .init = write_corpus);

static pt_config *for_model(const char *tokenizer)
{
    write_text("model/tokenizer.json", tokenizer);
    pt_config *config = config_for("d", 1);
    config->checkpoint.pretrained_checkpoint = "model";
    return config;
}

static int64_t pad_of(const pt_config *config)
{
    pt_dataset *dataset = open_dataset(config);
    int64_t id = pt_dataset_pad_id(dataset);
    pt_dataset_close(dataset);
    return id;
}

Test(tokenizers, that_differ_in_a_token_or_a_merge_are_refused)
{
    const char *cases[][2] = {
        {tokenizer_json("\"b\": 0, \"a\": 1, \"ab\": 2", MERGE, ADDED(3, "<end>")),
         "token 0 is \"a\" in the first, and \"b\" in the second"},
        {tokenizer_json(VOCAB, "", ADDED(3, "<end>")), "other merges"},
        {tokenizer_json(VOCAB, MERGE, ADDED(3, "<tool>")), "token 3 is \"<end>\""},
        {tokenizer_json(VOCAB, MERGE, ""), "and unknown in the second"},
        {"version https://git-lfs.github.com/spec/v1", "the second cannot be read"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        pt_config *config = for_model(cases[i][0]);
        expect_contains(refusal(config), cases[i][1]);
        config->dataset.allow_other_tokenizer = true;
        pt_dataset_close(open_dataset(config));
    }
}

Test(tokenizers, that_are_saved_otherwise_or_name_unused_tokens_otherwise_are_the_same)
{
    pt_dataset_close(open_dataset(for_model(
        tokenizer_json("\"ab\": 2, \"b\": 1, \"a\": 0", "\"a b\"",
                       ADDED(3, "<end>") "," ADDED(4, "<think>") "," ADDED(5, "<tool>")))));
    pt_config *config = for_model(tokenizer_json(VOCAB, MERGE, ""));
    write_text("model/tokenizer_config.json", "{\"eos_token\": \"<end>\"}");
    pt_dataset_close(open_dataset(config));
    cr_assert_eq(unlink("model/tokenizer.json"), 0);
    write_text("model/vocab.json", "{" VOCAB "}");
    pt_dataset_close(open_dataset(config));
    write_text("model/vocab.json", "{\"b\": 0}");
    expect_contains(refusal(config), "token 0");
}

Test(tokenizers, of_one_blend_or_folder_must_agree)
{
    write_documents("e", "three.");
    pt_dataset_close(open_dataset(config_for("?", 1)));
    write_record("e", tokenizer_json(VOCAB, MERGE, ""), "", -1);
    pt_dataset_close(open_dataset(config_for("*", 1)));
    write_record("e", tokenizer_json("\"x\": 0", "", ""), "", -1);
    expect_contains(refusal(config_for("[\"d\", \"e\"]", 1)), "\"e.meta.json\", which is not");
    expect_contains(refusal(config_for(".", 1)), "allow_other_tokenizer");
    write_text("t", "plain text");
    expect_contains(refusal(config_for("[\"d\", \"t\"]", 1)), "whose bytes would be the tokens");
}

Test(tokenizers, a_record_that_is_cut_or_of_another_pair_is_named_and_a_strangers_file_is_not)
{
    pt_config *config = for_model(tokenizer_json(VOCAB, MERGE, ADDED(3, "<end>")));
    const char *record = read_file("d.meta.json", NULL);
    write_text("d.meta.json", text_of("\xef\xbb\xbf{\r\n  %s", record + 1));
    pt_dataset_close(open_dataset(config));
    for (size_t length = 20; length < strlen(record) - 2; length += 13) {
        write_bytes("d.meta.json", record, length);
        expect_contains(refusal(config), "\"d.meta.json\" is damaged");
    }
    write_text("d.meta.json", record);
    write_documents("d", "written again.");
    expect_contains(refusal(config), "a corpus of 8 tokens, but \"d.bin\" has 14");
    static const char *const strangers[] = {"{\"rows\": 2}", ""};
    for (int i = 0; i < PT_LENGTH(strangers); i++) {
        write_text("d.meta.json", strangers[i]);
        pt_dataset_close(open_dataset(config));
    }
}

Test(tokenizers, the_pad_token_is_found_unless_it_has_another_role)
{
    static const struct {
        const char *settings;
        int64_t id;
    } cases[] = {
        {"\"pad_token\": \"<pad>\"", 4},
        {"\"pad_token\": {\"content\": \"ab\"}", 2},
        {"\"pad_token\": \"<p>\", \"added_tokens_decoder\": {\"9\": {\"content\": \"<p>\"}}", 9},
        {"\"pad_token\": \"<pad>\", \"eos_token\": \"<pad>\"", -1},
        {"\"pad_token\": \"<pad>\", \"unk_token\": {\"content\": \"<pad>\"}", -1},
        {"\"pad_token\": null", -1},
    };
    pt_config *config =
        for_model(tokenizer_json(VOCAB, MERGE, ADDED(3, "<end>") "," ADDED(4, "<pad>")));
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        write_text("model/tokenizer_config.json",
                   text_of("{\"model_max_length\": 1%030d, %s}", 0, cases[i].settings));
        cr_expect_eq(pad_of(config), cases[i].id, "%s", cases[i].settings);
    }
    write_text("model/special_tokens_map.json", "{\"pad_token\": \"<pad>\"}");
    cr_expect_eq(pad_of(config), 4);
    config->dataset.eod_id = 4;
    cr_expect_eq(pad_of(config), -1);
    config->dataset.has_pad_id = true;
    config->dataset.pad_id = 7;
    cr_expect_eq(pad_of(config), 7);
}

Test(tokenizers, a_seeded_model_takes_the_pad_token_of_its_corpus_and_bytes_have_none)
{
    write_record("d", tokenizer_json(VOCAB, MERGE, ""), "", 4);
    cr_expect_eq(pad_of(config_for("d", 1)), 4);
    write_text("t", "plain text");
    pt_config *config = config_for("[\"d\", \"t\"]", 1);
    config->dataset.byte_tokens = true;
    cr_expect_eq(pad_of(config), -1);
}
