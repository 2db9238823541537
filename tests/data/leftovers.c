/* What Megatron and llm.c leave in data folders and indexes, and held-out files among training's.
 */
#include <unistd.h>

#include "base/count.h"
#include "data/fixture.h"
#include "data/pairs.h"

#define NPY "\x93NUMPY\x01"

static void enter_scratch(void)
{
    cr_assert_eq(chdir(scratch_path(".")), 0);
}

TestSuite(leftovers, .init = enter_scratch);
TestSuite(held_out, .init = enter_scratch);

Test(leftovers, megatrons_caches_are_passed_over_beside_tokens_and_named_without_them)
{
    write_documents("c/web", "abc|def");
    write_text("c/web/cache/GPTDataset_indices/0f3a-GPTDataset-train-description.txt", "{\n}");
    write_text("c/web/cache/GPTDataset_indices/0f3a-GPTDataset-train-sample_index.npy", NPY);
    write_text("c/cached/77b1-BlendedDataset-valid-dataset_sample_index.npy", NPY);
    write_text("c/index-cache/9c2e.dsc", "GPT Dataset");
    write_text("c/web_train_indexmap_80ns_1024sl_1234s_shuffle_idx.npy", NPY);
    static const char *const paths[] = {"c", "c/*", "c/web", "c/web*"};
    for (int i = 0; i < PT_LENGTH(paths); i++)
        cr_expect_str_eq(order_of(config_for(paths[i], 1), PT_TRAIN, 0, 6), "abcdea");
    cr_assert(unlink("c/web.bin") == 0 && unlink("c/web.idx") == 0);
    expect_contains(refusal(config_for("c/web", 1)), "is Megatron's cache of the order of samples");
}

Test(leftovers, a_merged_pair_beside_its_partitions_is_refused)
{
    write_documents("c/web_0_text_document", "abc");
    write_documents("c/web_1_text_document", "def");
    cr_expect_str_eq(order_of(config_for("c", 1), PT_TRAIN, 0, 5), "abcde");
    write_documents("c/web_text_document", "abc|def");
    expect_contains(refusal(config_for("c", 1)), "holds every document twice");
}

/* The index of two documents ends at byte 82. */
Test(leftovers, the_modes_of_a_multimodal_index_are_read)
{
    pt_config *config = config_for(write_documents("d", "abc|def"), 1);
    patch_file("d.idx", 82, "\0\0", 2);
    cr_expect_str_eq(order_of(config, PT_TRAIN, 0, 6), "abcdea");
    patch_file("d.idx", 83, "\1", 1);
    expect_contains(refusal(config), "is a multimodal index: sequence 1 has mode 1");
}

Test(leftovers, an_index_that_lists_no_documents_has_one_for_each_sequence)
{
    pt_config *config = config_for(write_documents("d", "ab.|cdefg."), 1);
    patch_file("d.idx", 26, "\1", 1);
    cr_assert_eq(truncate("d.idx", 66), 0);
    set_split(config, 1, 1, 0);
    config->dataset.eod_id = '.';
    config->dataset.eod_mask_loss = true;
    cr_expect_str_eq(order_of(config, PT_VALID, 0, 6), "cdefgc");
    pt_dataset *dataset = open_dataset(config);
    pt_sample_place place;
    pt_error err;
    assert_ok(pt_dataset_locate(dataset, PT_VALID, 0, &place, &err), err);
    cr_expect_eq(place.document, 1);
    pt_dataset_close(dataset);
}

Test(leftovers, the_index_of_early_megatron_is_named)
{
    pt_config *config = config_for(write_documents("d", "abc|def"), 1);
    patch_file("d.idx", 0, "TNTIDX\0\0\1", 9);
    expect_contains(refusal(config), "lazy or cached format");
}

Test(held_out, llm_cs_validation_shard_is_not_taken_with_its_folder)
{
    int32_t shard[257] = {20240520, 1, 2, [256] = 'a' | 'b' << 16};
    write_bytes("c/web_train_000001.bin", shard, sizeof shard);
    write_bytes("c/web_val_000000.bin", shard, sizeof shard);
    expect_contains(refusal(config_for("c", 1)), "validation shard \"c/web_val_000000.bin\"");
    cr_expect_str_eq(order_of(config_for("c/*.bin", 1), PT_TRAIN, 0, 3), "aba");
}

static pt_config *per_split(const char *lists)
{
    pt_config *config = config_for(NULL, 1);
    config->dataset.blend_per_split = lists;
    return config;
}

Test(held_out, files_and_their_copies_may_not_be_trained_on)
{
    write_documents("c/train", "abc|def");
    write_documents("c/val", "ghi|jkl");
    write_documents("copy", "ghi|jkl");
    expect_contains(refusal(per_split("[\"c\"], [\"c/val\"], []")), "\"c/val.bin\" is held out");
    expect_contains(refusal(per_split("[\"c\"], [], [\"copy\"]")), "\"copy.bin\" is held out");
    pt_dataset_close(open_dataset(per_split("[\"c/train\"], [\"c/val\"], [\"copy\"]")));

    pt_config *scores = per_split("[\"c\"], [\"c/val\"], []");
    scores->validation.skip_train = true;
    pt_dataset_close(open_dataset(scores));
}

Test(held_out, parts_of_a_source_may_not_be_trained_on_through_another)
{
    write_documents("c/a", "abc|def");
    write_documents("c/b", "ghi|jkl");
    pt_config *config = config_for("[\"c\", \"c/a\"]", 1);
    pt_dataset_close(open_dataset(config));
    set_split(config, 1, 1, 0);
    expect_contains(refusal(config), "\"c/a.bin\" is held out");
    config->dataset.data_path = "[\"c\", \"c\"]";
    pt_dataset_close(open_dataset(config));
}

Test(held_out, folders_of_text_may_share_a_stub_but_not_a_file)
{
    write_text("train/long", text_of("%999s", "one"));
    write_text("val/long", text_of("%999s", "two"));
    write_text("train/stub", "MIT");
    write_text("val/stub", "MIT");
    pt_config *config = per_split("[\"train\"], [\"val\"], []");
    pt_dataset_close(open_dataset(config));
    cr_assert(unlink("val/stub") == 0 && symlink("../train/stub", "val/stub") == 0);
    expect_contains(refusal(config), "\"val/stub\" is held out");
}
