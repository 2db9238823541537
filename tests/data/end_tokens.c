/* Masks and resets need a token that marks the ends of the documents, and nothing else. */
#include "base/count.h"
#include "data/fixture.h"
#include "data/pairs.h"

static pt_config *masked(const char *path)
{
    pt_config *config = config_for(path, 1);
    config->dataset.eod_id = '.';
    config->dataset.reset_attention_mask = true;
    return config;
}

static void expect_accepted(const pt_config *config)
{
    pt_dataset_close(open_dataset(config));
}

static const char *write_shard(const char *text)
{
    struct {
        int32_t header[256];
        uint16_t tokens[16];
    } shard = {.header = {20240520, 1, (int32_t)strlen(text)}};
    for (size_t i = 0; text[i]; i++)
        shard.tokens[i] = (uint16_t)text[i];
    return write_bytes("s.bin", &shard, sizeof shard.header + 2 * strlen(text));
}

Test(end_token, that_never_occurs_is_refused_in_every_format_and_for_every_key)
{
    const char *paths[] = {write_text("t", "no stop here"), write_shard("no stop here"),
                           write_documents("one", "no stop here")};
    for (int i = 0; i < PT_LENGTH(paths); i++) {
        pt_config *config = config_for(paths[i], 1);
        config->dataset.eod_id = '.';
        expect_accepted(config);
        bool *keys[] = {&config->dataset.eod_mask_loss, &config->dataset.reset_position_ids,
                        &config->dataset.reset_attention_mask};
        *keys[i] = true;
        expect_contains(refusal(config), "eod_id is 46, which never occurs in the 12 tokens");
        expect_contains(refusal(config), "dataset.allow_eod_mismatch=true");
        config->dataset.allow_eod_mismatch = true;
        expect_accepted(config);
    }
    expect_accepted(masked(write_shard("one. two")));
    expect_accepted(masked(write_documents("one", "a run. of tokens. with stops")));
    expect_contains(
        refusal(masked(text_of("[\"%s\", \"%s\"]", scratch_path("one"), scratch_path("t")))),
        "never occurs");
}

Test(end_token, is_found_anywhere_in_a_small_source)
{
    enum { LENGTH = 50000 };
    for (int at = 0; at < LENGTH; at += 7000) {
        char *text = memset(PT_NEW(test_arena(), char, LENGTH + 1), 'a', LENGTH);
        text[at] = '.';
        expect_accepted(masked(write_text("t", text)));
    }
}

Test(end_token, that_does_not_end_the_documents_of_an_index_is_refused)
{
    expect_contains(refusal(masked(write_documents("d", "one!|two!|three."))),
                    "does not end 2 of 3 documents");
    expect_contains(refusal(masked(scratch_path("d"))), "d.bin\" ends with token 33");
}

Test(end_token, that_ends_each_turn_of_a_chat_is_refused)
{
    pt_config *config = masked(write_documents("d", "plain.|ask.answer.|ask.answer.\n."));
    expect_contains(refusal(config), "inside 2 of 3 documents");
    expect_contains(refusal(config), "answers from their questions");
}

Test(end_token, may_begin_a_document_pad_it_or_be_quoted_in_a_few)
{
    static const char *const layouts[] = {"one.|two.",     ".one|.two",       ".one.|.two.",
                                          "one...|four..", "one.___|four.__", "one.||.|two."};
    for (int i = 0; i < PT_LENGTH(layouts); i++)
        expect_accepted(masked(write_documents("d", layouts[i])));
    const char *documents = "it says . here.";
    for (int i = 0; i < 20; i++)
        documents = text_of("%s|plain.", documents);
    expect_accepted(masked(write_documents("d", documents)));
}
