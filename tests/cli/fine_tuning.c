/* Fine-tuning from rows: the cache, resuming, `ptrain samples`, and what an export carries. */
#include "base/count.h"
#include "cli/saving.h"

#define JOB " job.yaml "
#define TUNE PTRAIN " run" JOB "--device cpu --threads 1 "
#define SAMPLES PTRAIN " samples" JOB "--json "

/* A copy of ptrain that has no ptrain-tokenize beside it, and none on its path. */
#define WITHOUT_TOOL "PATH=/nowhere ./ptrain"
#define COPY_PTRAIN "cp " PTRAIN " ."

static const char *rows(int first, int count)
{
    const char *text = "";
    for (int i = first; i < first + count; i++)
        text = text_of("%s{\"messages\": [{\"role\": \"user\", \"content\": \"rank %d\"}, "
                       "{\"role\": \"assistant\", \"content\": \"shard %d\"}]}\n",
                       text, i, i * i * i);
    return text;
}

static void write_job(void)
{
    expect_exit(0, "cp -r " ORACLES "/tuning/model .");
    write_text("data/training.jsonl", rows(0, 10));
    write_text("job.yaml", "checkpoint: {pretrained_checkpoint: model}\n"
                           "model: {seq_length: 48}\n"
                           "dataset: {dataset_root: data, path_to_cache: cache}\n"
                           "train: {num_epochs: 2, global_batch_size: 4, micro_batch_size: 1}\n"
                           "optimizer: {lr: 1.0e-3}\n"
                           "logger: {metrics_path: metrics.jsonl}\n");
}

static int n_entries(void)
{
    return count_occurrences(expect_exit(0, "ls cache/*/examples.json").out, "\n");
}

Test(fine_tuning, rows_are_prepared_once_and_then_need_no_python)
{
    write_job();
    write_text("data/validation.jsonl", rows(10, 7));
    expect_exit(0, COPY_PTRAIN);
    expect_exit(0, WITHOUT_TOOL " validate --strict" JOB "--ignore slow-on-gpu");
    expect_exit(0, WITHOUT_TOOL " plan" JOB);
    expect_contains(expect_exit(1, WITHOUT_TOOL " run" JOB).err, "could not start ptrain-tokenize");

    outcome first = expect_exit(0, TUNE);
    cr_expect_str_empty(first.err);
    expect_contains(first.out, "training: 10 examples from 10 rows");
    expect_contains(first.out, "target  | shard 0<|close|>\n");
    cr_expect_eq(metric("loss").count, 6);
    cr_assert_eq(metric("valid_loss").count, 1);
    const char *losses = curve();
    expect_exit(0, "mv data moved; " WITHOUT_TOOL " run" JOB
                   "--device cpu --threads 1 dataset.dataset_root=moved");
    cr_expect_str_eq(curve(), losses);
    expect_exit(0, WITHOUT_TOOL " run" JOB
                                "--device cpu --threads 1 dataset.dataset_root=$(ls -d cache/*/)");
    cr_expect_str_eq(curve(), losses);
}

Test(fine_tuning, whatever_shapes_the_tokens_is_in_the_caches_key)
{
    write_job();
    write_text("template.jinja", read_file(scratch_path("model/chat_template.jinja"), NULL));
#define CACHED WITHOUT_TOOL " samples" JOB "--update 1 tokenizer.chat_template=template.jinja "
    expect_exit(0, COPY_PTRAIN "; cp -r data model template.jinja -t $(mkdir kept; echo kept)");
    expect_exit(0, SAMPLES "--update 1 tokenizer.chat_template=template.jinja");
    expect_exit(0, CACHED "rng.seed=7 train.global_batch_size=3");
    static const char *const changes[][2] = {
        {"sed -i 's/rank 5/rank 6/' data/training.jsonl", ""},
        {"echo >>template.jinja", ""},
        {"echo >>model/tokenizer.json", ""},
        {"echo >>model/tokenizer_config.json", ""},
        {"true", "model.seq_length=47"},
        {"true", "dataset.split=8,2"},
        {"true", "dataset.preprocessing.loss_mode=full"},
    };
    for (int i = 0; i < PT_LENGTH(changes); i++)
        expect_contains(expect_exit(1, text_of("cp -r kept/* .; %s; " CACHED "%s", changes[i][0],
                                               changes[i][1]))
                            .err,
                        "could not start");
}

/* A stand-in for the tool counts its runs, and waits so that the jobs meet at the lock. */
Test(fine_tuning, jobs_that_start_together_prepare_once_or_share_the_refusal)
{
    write_job();
    write_text("ptrain-tokenize",
               "#!/bin/sh\necho >>runs\n" UNTIL(
                   "[ $(cat started | wc -l) = 3 ]") "sleep 0.5\nexec " BUILD_ROOT
                                                     "/ptrain-tokenize \"$@\"\n");
    expect_exit(0, COPY_PTRAIN "; chmod +x ptrain-tokenize");
    const char *three = "rm -f runs started; for i in 1 2 3; do echo >>started; "
                        "./ptrain samples" JOB "--json --update 1 & done; wait";
    outcome got = expect_exit(0, three);
    cr_expect_eq(count_occurrences(got.out, "\"loss_mask\""), 3 * 4, "%s", got.err);
    cr_expect_str_eq(read_file(scratch_path("runs"), NULL), "\n");

    write_text("data/training.jsonl", text_of("%s{\"messages\": 7}\n", rows(0, 2)));
    cr_expect_eq(count_occurrences(expect_exit(0, three).err, "training.jsonl\", line 3"), 3);
    cr_expect_eq(n_entries(), 1);
}

Test(fine_tuning, a_damaged_entry_is_prepared_again_and_old_leftovers_go)
{
    write_job();
    const char *want = expect_exit(0, SAMPLES "--update 2").out;
    expect_exit(0, "truncate -s 8 cache/*/tokens.bin; cd cache; mkdir examples-1-a.1.partial "
                   "examples-1-b.2.partial; touch -d '2 days ago' examples-1-a.1.partial");
    cr_expect_str_eq(expect_exit(0, SAMPLES "--update 2").out, want);
    cr_expect_str_eq(expect_exit(0, "ls -d cache/*.partial").out, "cache/examples-1-b.2.partial\n");
    expect_refusal(SAMPLES "--update 1 dataset.path_to_cache=job.yaml/cache",
                   "dataset.path_to_cache must name a folder");
}

Test(fine_tuning, a_resumed_run_repeats_the_whole_one_and_refuses_other_rows)
{
    write_job();
    expect_exit(0, TUNE);
    const char *whole = curve(), *second = expect_exit(0, SAMPLES "--update 2").out;
    cr_expect_eq(count_occurrences(expect_exit(0, SAMPLES "--update 3").out, "\n"), 2);
    expect_exit(0, "rm metrics.jsonl; " TUNE SAVES STOP(2));
    cr_expect_eq(resumed_after(expect_exit(0, "mv model gone; " TUNE SAVES)), 2);
    cr_expect_str_eq(curve(), whole);

#define LONGER SAVES "train.num_epochs=3 scheduler.override_opt_param_scheduler=true "
    expect_refusal(TUNE SAVES "train.num_epochs=3", "train.num_epochs was 2 and is 3");
    outcome longer =
        expect_exit(0, "mv gone model; " TUNE LONGER "train.global_batch_size=5" ON_TWO);
    expect_contains(longer.out, "iteration        8/       8 |");
    cr_expect_eq(metric("loss").count, 6 + 2);
    cr_expect_str_eq(expect_exit(0, SAMPLES SAVES "train.global_batch_size=5 --update 2").out,
                     second);
    write_text("data/training.jsonl", rows(1, 10));
    expect_refusal(TUNE LONGER, "examples would repeat or be missed");
    expect_refusal(SAMPLES SAVES "--update 2", "the data has changed since");
}

Test(fine_tuning, another_tokenizer_is_exported_if_its_ids_are_the_models)
{
    write_job();
    expect_exit(0, "mkdir chat; cp model/token* chat; mv model/chat_template.jinja chat");
    expect_exit(0, TUNE SAVES STOP(1) "tokenizer.tokenizer_model=chat");
    expect_exit(0,
                PTRAIN " export saved out; cmp chat/chat_template.jinja out/chat_template.jinja");
    expect_exit(0, "sed -i 's/\"~\":/\"~~\":/' chat/tokenizer.json");
    expect_refusal(TUNE "tokenizer.tokenizer_model=chat", "is not the model's tokenizer");
}

Test(fine_tuning, an_export_has_the_template_and_stops_at_the_end_of_a_turn_but_lacks_the_rows)
{
    write_job();
    write_text("model/generation_config.json", "{\"eos_token_id\": 1, \"temperature\": 0.6}");
    expect_exit(0, "mv model/chat_template.jinja own.jinja; mv data/training.jsonl model");
#define IN_MODEL SAVES "dataset.dataset_root=model "
    expect_refusal(TUNE IN_MODEL, "tokenizer.chat_template");
    expect_exit(0, TUNE IN_MODEL "tokenizer.chat_template=own.jinja");
    expect_exit(0, "rm -r cache model; " PTRAIN " export saved out; cmp own.jinja "
                   "out/chat_template.jinja && ! ls out/training.jsonl");
    const char *generation = read_file(scratch_path("out/generation_config.json"), NULL);
    cr_expect_eq(json_field(generation, "eos_token_id.0"), 1);
    cr_expect_eq(json_field(generation, "eos_token_id.1"), 3);
    expect_contains(generation, "0.6\n");
    expect_contains(read_file(scratch_path("out/tokenizer_config.json"), NULL), "<|open|>");
}

Test(fine_tuning, the_cache_shows_rows_to_nobody_who_could_not_read_them)
{
    write_job();
#define PREPARE "umask 022; XDG_CACHE_HOME=$PWD/own " SAMPLES "--update 1 >/dev/null "
    cr_expect_str_eq(
        expect_exit(0, PREPARE "dataset.path_to_cache=null; stat -c %a own/ptrain").out, "700\n");
    cr_expect_str_eq(expect_exit(0, "chmod 640 data/*; " PREPARE "; stat -c %a cache cache/*/").out,
                     "755\n750\n");
}

Test(fine_tuning, control_characters_of_the_first_example_are_shown_and_do_not_act)
{
    write_job();
    write_text("data/training.jsonl", "{\"text\": \"a\\u001b[2J\\u0000b\\r\\nc\"}");
    expect_contains(expect_exit(0, TUNE).out, "\\x1b[2J\\x00b\\x0d\\nc<|close|>\n");
}

Test(fine_tuning, only_rows_of_text_need_a_tokenizer)
{
    write_job();
    expect_exit(0, "rm model/token*");
    expect_refusal(TUNE, "line 1: text needs a tokenizer");
    write_text("data/training.jsonl", "{\"input_ids\": [5, 6, 7], \"labels\": [-100, -100, 7]}");
    expect_contains(expect_exit(0, TUNE SAVES).out, "3 tokens and 1 target;");
}

Test(fine_tuning, a_folder_prepared_by_hand_must_have_the_models_ids)
{
    write_job();
    expect_exit(0, BUILD_ROOT "/ptrain-tokenize --examples data/training.jsonl --tokenizer model "
                              "--seq-length 48 --output ready; "
                              "sed -i 's/\"5\":/\"five\":/' model/tokenizer.json");
    expect_refusal(TUNE "dataset.dataset_root=ready", "is \"5\" in the first, and \"five\" in the");
    expect_exit(0, TUNE "dataset.dataset_root=ready dataset.allow_other_tokenizer=true");
}

Test(fine_tuning, a_short_run_in_fp16_trains_or_says_that_it_has_not)
{
    write_job();
#define IN_FP16 TUNE "mixed_precision=fp16_mixed "
    expect_exit(0, IN_FP16);
    cr_expect_lt(metric("loss").values[5], metric("loss").values[0] - 0.1);
    expect_contains(expect_exit(3, IN_FP16 "mixed_precision.initial_loss_scale=4294967296").err,
                    "has trained nothing");
}
