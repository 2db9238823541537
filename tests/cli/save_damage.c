/* A damaged checkpoint is named, passed over loudly, and kept. */
#include "base/count.h"
#include "cli/saving.h"

#define JOB QUICK SAVES ON_TWO
#define NEWEST "saved/iter_0000002/"

/* Flips a bit of byte `at`, which counts from the end if it is negative. */
static void flip(const char *name, int64_t at)
{
    size_t bytes;
    char *data = read_file(scratch_path(name), &bytes);
    data[at < 0 ? (int64_t)bytes + at : at] ^= 1;
    write_bytes(name, data, bytes);
}

/* Leaves two of three updates in "saved", and again in "clean". Returns the whole curve. */
static const char *prepare(const char *job)
{
    expect_exit(0, text_of("%s && mv saved/iter_0000003 whole && cp -r saved clean", job));
    return curve();
}

static void expect_fall_back(const char *job, const char *want, const char *cause)
{
    expect_exit(0, "cp -r " NEWEST " damaged");
    outcome got = expect_exit(0, job);
    cr_expect_eq(count_occurrences(got.err, "\"saved/iter_0000002\" CANNOT BE USED"), 1, "%s",
                 got.err);
    expect_contains(got.err, cause);
    expect_contains(got.err, "FALLING BACK to the older checkpoint \"saved/iter_0000001\"");
    cr_expect_eq(resumed_after(got), 1);
    cr_expect_str_eq(curve(), want);
    cr_expect_str_eq(names_in("saved"),
                     "abandoned_iter_0000002 iter_0000001 iter_0000002 iter_0000003");
    expect_same_shards("saved/iter_0000003", "whole");
    expect_exit(
        0,
        "diff -r damaged saved/abandoned_iter_0000002 && rm -r damaged saved && cp -r clean saved");
}

Test(save_damage, a_flipped_byte_falls_back_by_name)
{
    const char *want = prepare(JOB);
    const struct {
        const char *file;
        int64_t at;
    } flips[] = {
        {NEWEST "part-00000.safetensors", 0},
        {NEWEST "part-00001.safetensors", 40},
        {NEWEST "part-00000.safetensors", 50000},
        {NEWEST "part-00001.safetensors", -1},
        {NEWEST "manifest.json", 20},
        {NEWEST "manifest.json", 74},
        {NEWEST "manifest.json", -9},
    };
    for (int i = 0; i < PT_LENGTH(flips); i++) {
        flip(flips[i].file, flips[i].at);
        expect_fall_back(JOB, want, text_of("\"%s\" is damaged", flips[i].file));
    }
}

Test(save_damage, a_missing_short_or_foreign_file_falls_back_by_name)
{
    const char *want = prepare(JOB);
    const char *const harms[][2] = {
        {"rm " NEWEST "part-00001.safetensors", "cannot open \"" NEWEST "part-00001.safetensors\""},
        {"truncate -s -1 " NEWEST "part-00000.safetensors", "part-00000.safetensors\" is damaged"},
        {"cp saved/iter_0000001/part-00001.safetensors " NEWEST,
         "part-00001.safetensors\" is damaged"},
        {"rm " NEWEST "manifest.json", "cannot open \"" NEWEST "manifest.json\""},
        {": >" NEWEST "manifest.json", "manifest.json\" is empty"},
        {"cp saved/iter_0000001/* " NEWEST, "it holds update 1, and not 2"},
        {"sed -i 's,\"part-00001,\"../iter_0000001/part-00001,' " NEWEST "manifest.json",
         "\"../iter_0000001/part-00001.safetensors\", which is no file inside its folder"},
    };
    for (int i = 0; i < PT_LENGTH(harms); i++) {
        expect_exit(0, harms[i][0]);
        expect_fall_back(JOB, want, harms[i][1]);
    }
}

Test(save_damage, damage_that_one_process_meets_makes_all_fall_back)
{
    /* Each stage reads only its own shard. */
#define STAGED QUICK SAVES PP(2) "model.num_layers=2 "
    const char *want = prepare(STAGED ON_TWO);
    flip(NEWEST "part-00001.safetensors", -1);
    expect_fall_back(LAUNCH " 2 " STAGED, want, "part-00001.safetensors\" is damaged");
}

Test(save_damage, a_damaged_imported_file_falls_back_by_name)
{
#define IMPORTED                                                                                   \
    PTRAIN " run " ORACLES "/train/gpt2/config.yaml" TINY_DATA SAVES                               \
           "checkpoint.pretrained_checkpoint=" ORACLES "/train/gpt2/model train.train_iters=3 "    \
           "scheduler.lr_warmup_iters=1 train.global_batch_size=1 --device cpu --threads 1 "       \
           "logger.metrics_path=metrics.jsonl"
    const char *want = prepare(IMPORTED);
    flip(NEWEST "imported.config.json", 9);
    expect_fall_back(IMPORTED, want, "imported.config.json\" is damaged");
}

Test(save_damage, nothing_of_a_damaged_checkpoint_is_left_in_the_state)
{
    /* The older one lacks the second layer, so nothing would overwrite its moments. */
#define GROWN                                                                                      \
    JOB "model.num_layers=2 checkpoint.dist_ckpt_strictness=ignore_all model.hidden_size=240 "
    expect_exit(0, GROWN "model.num_layers=1 train.exit_interval=1");
    const char *want = prepare(GROWN);
    flip(NEWEST "part-00001.safetensors", -1);
    expect_fall_back(GROWN, want, "part-00001.safetensors\" is damaged");
}

Test(save_damage, with_none_whole_the_run_is_refused_and_nothing_changes)
{
    const char *want = prepare(JOB);
    flip(NEWEST "part-00001.safetensors", -1);
    flip("saved/iter_0000001/manifest.json", 20);
    expect_refusal(JOB, "\"saved\" has no whole checkpoint left");
    flip(NEWEST "manifest.json", 20);
    const char *const others[] = {"", "checkpoint.load=clean",
                                  "checkpoint.pretrained_checkpoint=clean"};
    for (int i = 0; i < PT_LENGTH(others); i++) {
        outcome got = expect_exit(1, text_of(JOB "%s", others[i]));
        cr_expect_eq(count_occurrences(got.err, "CANNOT BE USED"), 2, "%s", got.err);
        expect_contains(got.err, "\"saved\" has no whole checkpoint left");
    }
    cr_expect_str_eq(curve(), want);
    cr_expect_str_eq(names_in("saved"), "iter_0000001 iter_0000002");
}

Test(save_damage, a_damaged_step_that_was_asked_for_has_no_fall_back)
{
    prepare(JOB);
    flip(NEWEST "part-00001.safetensors", -1);
    expect_contains(expect_exit(1, JOB "checkpoint.ckpt_step=2").err,
                    "no whole checkpoint of checkpoint.ckpt_step");
}

Test(save_damage, an_evaluation_or_a_fine_tuning_takes_no_older_weights_unasked)
{
    prepare(JOB);
    flip(NEWEST "part-00001.safetensors", -1);
    const char *const uses[] = {
        "validation.skip_train=true dataset.split=9,1,0 validation.eval_iters=1",
        "checkpoint.save=null checkpoint.pretrained_checkpoint=saved",
        "checkpoint.save=null checkpoint.load=saved checkpoint.finetune=true"};
    for (int i = 0; i < PT_LENGTH(uses); i++) {
        expect_refusal(text_of(JOB "%s", uses[i]), "set checkpoint.ckpt_step=1");
        expect_contains(expect_exit(0, text_of(JOB "%s checkpoint.ckpt_step=1", uses[i])).out,
                        "from saved/iter_0000001");
    }
}

Test(save_damage, a_newer_format_is_refused_with_no_fall_back)
{
    const char *want = prepare(JOB);
    outcome got = expect_exit(1, "sed -i 's/^\"version\": 2,/\"version\": 4,/' " NEWEST
                                 "manifest.json; " JOB);
    expect_contains(got.err, "\"" NEWEST "manifest.json\" has format version 4");
    cr_expect_null(strstr(got.err, "FALLING BACK"));
    cr_expect_str_eq(curve(), want);
    cr_expect_str_eq(names_in("saved"), "iter_0000001 iter_0000002");
}

Test(save_damage, a_folder_that_cannot_be_saved_to_is_refused_before_training)
{
    write_text("file", "");
    write_text("iter_0000004/x", "");
    const char *const cases[][2] = {
        {JOB "checkpoint.save=file", "could not make the folder \"file\""},
        {JOB "checkpoint.save=file/below", "Not a directory"},
        {JOB "checkpoint.save=iter_0000004", "is the folder of one update"},
        {"FAULT=13 FAULT_AT='1 create saved/.lock' " FAULTY SAVES, "Permission denied"},
        {"FAULT=28 FAULT_AT='1 write saved/.saving-trial-0' " FAULTY SAVES, "No space left"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        const char *err = expect_exit(1, cases[i][0]).err;
        expect_contains(err, "checkpoint.save: ");
        expect_contains(err, cases[i][1]);
    }
    expect_exit(1, "test -e metrics.jsonl");
}
