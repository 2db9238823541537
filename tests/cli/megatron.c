/* Starts from, continues and exports checkpoints that Megatron Core wrote. */
#include "base/count.h"
#include "cli/saving.h"

#define JOB                                                                                        \
    PTRAIN " run theirs/config.yaml" TINY_DATA "dataset.mock=false --device cpu --threads 1 "      \
           "logger.metrics_path=metrics.jsonl "
#define LOAD " checkpoint.load=theirs "
#define WEIGHTS " checkpoint.pretrained_checkpoint=theirs "
#define UPDATE "theirs/iter_0000002"
#define EXPORT PTRAIN " export theirs hf "

static void copy_theirs(const char *name)
{
    expect_exit(0, text_of("rm -rf theirs && cp -r " ORACLES "/megatron/%s theirs", name));
}

/* The second loss of a continued run also depends on the moments and on Adam's step. */
static void expect_megatrons_losses(int count)
{
    json_t *root = json_load_file(scratch_path("theirs/expected.json"), 0, NULL);
    column got = metric("loss");
    cr_assert_geq(got.count, count);
    for (int i = 0; i < count; i++) {
        double want = json_number_value(json_array_get(json_object_get(root, "loss"), i));
        cr_expect_float_eq(got.values[i] / want, 1, 2e-6, "%.8f, not %.8f", got.values[i], want);
    }
    json_decref(root);
    expect_exit(0, "rm metrics.jsonl");
}

Test(megatron, a_run_continues_as_in_megatron_on_any_layout)
{
    static const char *const cases[][2] = {
        {"gpt", ""},
        {"gpt", TP(2) PP(2) "--ranks 4"},
        {"gpt", FSDP2 "--ranks 4"},
        {"latent", ""},
        {"latent", TP(2) SP EP(2) ETP(1) DISTOPT "--ranks 4"},
        {"latent", TP(2) SP ON_TWO},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        copy_theirs(cases[i][0]);
        outcome run = expect_exit(0, text_of(JOB LOAD "%s", cases[i][1]));
        expect_contains(run.err, "after 8 samples, and the order of samples is now ptrain's");
        cr_expect_eq(metric("iteration").values[0], 3);
        expect_megatrons_losses(2);
    }
}

Test(megatron, weights_load_from_every_way_of_storing_them)
{
    static const char *const cases[][2] = {
        {"singleton", EP(2) ON_TWO}, {"predicting", ""}, {"hybrid", ""},
        {"hybrid", TP(2) ON_TWO},    {"smallest", ""},   {"smallest", TP(2) ON_TWO}};
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        copy_theirs(cases[i][0]);
        expect_exit(0, text_of(JOB WEIGHTS "%s", cases[i][1]));
        expect_megatrons_losses(2);
    }
}

Test(megatron, a_requeue_resumes_from_our_save_and_leaves_their_files_alone)
{
    copy_theirs("gpt");
    expect_refusal(JOB "checkpoint.save=theirs", "name the folder in checkpoint.load");
    expect_exit(0, JOB LOAD SAVES "checkpoint.most_recent_k=1" STOP(3));
    expect_exit(0, "diff -r theirs " ORACLES "/megatron/gpt && rm -r " UPDATE);
    cr_expect_eq(resumed_after(expect_exit(0, JOB LOAD SAVES)), 3);
    expect_megatrons_losses(2);
}

Test(megatron, the_tracker_names_the_checkpoint)
{
    copy_theirs("gpt");
    expect_exit(0, "mkdir theirs/iter_0000003 && touch theirs/iter_0000003/__0_0.distcp");
    cr_expect(!strstr(expect_exit(0, JOB LOAD).err, "CANNOT BE USED"));
    expect_megatrons_losses(2);
    expect_exit(0, "mv " UPDATE " theirs/release && "
                   "echo release >theirs/latest_checkpointed_iteration.txt && " JOB LOAD);
    expect_megatrons_losses(2);
}

Test(megatron, bridges_counters_give_the_consumed_samples)
{
    copy_theirs("smallest");
    expect_exit(0, JOB LOAD "checkpoint.load_optim=false train.train_iters=3");
    cr_expect_eq(metric("consumed_samples").values[0], 24 + 4);
}

Test(megatron, saved_settings_lie_beneath_the_written_ones)
{
    copy_theirs("gpt");
    expect_exit(0, "{ cat theirs/config.yaml; echo 'checkpoint: {save: theirs, load: /gone, "
                   "save_interval: 1}'; "
                   "echo 'model.tensor_model_parallel_size: 2'; } >" UPDATE "/run_config.yaml");
    outcome run = expect_exit(0, PTRAIN " run" LOAD TINY_DATA
                                        "logger.metrics_path=metrics.jsonl --device cpu");
    expect_contains(run.err, "only to commands that name its folder");
    expect_megatrons_losses(2);
    write_text("new.yaml", "{train: {train_iters: 1, micro_batch_size: 1, global_batch_size: 1},"
                           " optimizer: {lr: 0.5}}");
    const char *printed = expect_exit(0, PTRAIN " validate new.yaml --print" TINY_DATA WEIGHTS).out;
    expect_contains(printed, "hidden_size: 8");
    cr_expect(!strstr(printed, "lr_decay_style: constant"), "weights alone bring no schedule");
}

Test(megatron, the_schedule_changes_only_if_that_is_asked_for)
{
    copy_theirs("gpt");
    expect_refusal(JOB LOAD "optimizer.lr=0.5", "optimizer.lr was 0.02 and is 0.5");
    expect_exit(0, JOB LOAD "optimizer.lr=0.5 scheduler.use_checkpoint_opt_param_scheduler=true");
    expect_megatrons_losses(2);
}

Test(megatron, an_optimizer_that_cannot_be_taken_is_refused_with_the_way_on)
{
    copy_theirs("gpt");
    expect_refusal(JOB LOAD "optimizer.optimizer=sgd", "has no momentum_buffer for embedding");
    expect_exit(0, "LC_ALL=C sed -i -E 's/(exp_avg.decoder.layers.mlp.linear_fc)1.w/\\1X.w/g; "
                   "s/(exp_avg.decoder.layers.mlp.linear_fc)2.w/\\11.w/g; s/fcX/fc2/g' " UPDATE
                   "/.metadata");
    expect_refusal(JOB LOAD, "is 12 x 8. Have Megatron load it and save once");
    expect_exit(0, "LC_ALL=C sed -i s/optimizer.state.exp_av/optimizer.distributed./g " UPDATE
                   "/.metadata");
    expect_refusal(JOB LOAD, "--dist-ckpt-optim-fully-reshardable");
    expect_exit(0, JOB LOAD "checkpoint.load_optim=false");
    expect_megatrons_losses(1);
    copy_theirs("smallest");
    expect_refusal(JOB LOAD, "it holds no optimizer state");
}

Test(megatron, another_model_is_refused_by_the_tensors_name)
{
    static const char *const cases[][2] = {
        {"model.qk_layernorm=true", "decoder.layers.0.self_attention.k_layernorm.weight"},
        {"model.add_bias_linear=false", "the model lacks its 'decoder.layers.mlp.linear_fc1.bias'"},
        {"model.num_layers=1", "stacks 2 layers, and model.num_layers is 1"},
        {"model.ffn_hidden_size=14", "its decoder.layers.mlp.linear_fc1.weight is 2 x 12 x 8"},
    };
    copy_theirs("gpt");
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_refusal(text_of(JOB WEIGHTS "%s", cases[i][0]), cases[i][1]);
    expect_contains(expect_exit(0, JOB WEIGHTS "model.layernorm_epsilon=0.25").err,
                    "model.layernorm_epsilon was 1e-05 and is 0.25");
}

Test(megatron, the_vocabulary_loses_only_padding_and_grows_only_in_a_new_run)
{
    copy_theirs("smallest");
    expect_contains(expect_exit(0, JOB WEIGHTS "dataset.data_path=null dataset.mock=true "
                                               "model.vocab_size=200")
                        .err,
                    "the last 56 rows");
    expect_refusal(JOB WEIGHTS "dataset.data_path=null dataset.mock=true model.vocab_size=100",
                   "more than padding explains");
    expect_exit(0, JOB WEIGHTS "model.vocab_size=300");
    expect_refusal(JOB LOAD "checkpoint.load_optim=false model.vocab_size=300",
                   "model.vocab_size was 256 and is 300");
}

Test(megatron, damage_is_named_by_its_file)
{
    static const char *const cases[][2] = {
        {"truncate -s -1 __0_0.distcp", "__0_0.distcp\" is damaged at a chunk of"},
        {"rm __0_0.distcp", "__0_0.distcp"},
        {"truncate -s -9 .metadata", ".metadata\" is damaged: its pickle cannot be read"},
        {"truncate -s 99 common.pt", "common.pt\" is damaged"},
        {"LC_ALL=C sed -i 's,__0_0.distcp,../../..etcp,g' .metadata", "in no file of its folder"},
        {"LC_ALL=C sed -i 's/\\x00\\x00\\x00\\x00\\x00\\x00\\x00\\x80/aaaaaaaa/g' __0_0.distcp",
         "checksum"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        copy_theirs("smallest");
        expect_exit(0, text_of("cd " UPDATE " && %s", cases[i][0]));
        expect_refusal(JOB WEIGHTS, cases[i][1]);
        expect_refusal(EXPORT "--config theirs/config.yaml", cases[i][1]);
    }
}

Test(megatron, validate_notices_an_unfinished_copy)
{
#define CHECK PTRAIN " validate theirs/config.yaml" TINY_DATA "dataset.mock=false "
    copy_theirs("gpt");
    expect_contains(expect_exit(0, CHECK LOAD).out, "would resume after update 2");
    expect_exit(0, "truncate -s 999 " UPDATE "/__2_0.distcp");
    expect_contains(expect_exit(1, CHECK LOAD).err, "__2_0.distcp\" is cut short");
    expect_exit(0, "rm " UPDATE "/__2_?.distcp");
    expect_contains(expect_exit(1, CHECK LOAD).err, "__2_0.distcp");
}

Test(megatron, an_export_is_the_same_model_with_its_tokenizer)
{
    copy_theirs("smallest");
    expect_refusal(EXPORT, "--config");
    write_text(UPDATE "/tokenizer/merges.txt", "a b\n");
    expect_exit(0, "cp theirs/config.yaml " UPDATE "/run_config.yaml");
    write_text("other.yaml", "model: {add_qkv_bias: true}");
    expect_refusal(EXPORT "--config other.yaml", "it lacks decoder.layers.0.self_attention");
    expect_exit(0, EXPORT "&& cmp hf/merges.txt " UPDATE "/tokenizer/merges.txt");
    expect_exit(0, JOB "checkpoint.pretrained_checkpoint=hf dataset.byte_tokens=true");
    expect_megatrons_losses(2);
}

#define ADAPTERS JOB WEIGHTS SAVES " peft.dim=2 "

Test(megatron, adapters_train_on_it_resume_and_merge)
{
    copy_theirs("smallest");
    expect_exit(0, ADAPTERS STOP(1));
    cr_expect_eq(resumed_after(expect_exit(0, ADAPTERS)), 1);
    expect_megatrons_losses(1);
    expect_exit(0, PTRAIN " export saved hf && mv theirs moved && " PTRAIN
                          " export saved again --base moved && diff -r hf again");
}
