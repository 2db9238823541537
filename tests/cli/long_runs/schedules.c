/* Ramps, epochs, milestones, extensions and cooldowns, as docs/long-runs.md has them. */
#include "cli/saving.h"

#define RAMP QUICK "train.step_batch_size_schedule=0:2,44:6,176:4 train.train_iters=7 "
#define OVERRIDE " scheduler.override_opt_param_scheduler=true "

static const char *batch_of(const char *words, int update)
{
    const char *out = expect_exit(0, text_of(PTRAIN " samples " TINY_FILE TINY_DATA
                                                    "checkpoint.save=saved --update %d %s",
                                             update, words))
                          .out;
    return text_of("%.*s", (int)strcspn(out, "\n"), out);
}

Test(long_runs, a_ramp_resumes_exactly_and_samples_follows_it_as_it_is_changed)
{
#define SKIPPING RAMP "train.iterations_to_skip=[3] "
    expect_exit(0, SKIPPING);
    const char *want = curve();
    for (int leg = 0; leg < 4; leg++)
        expect_exit(0, SKIPPING SAVES STOP(2));
    cr_expect_arr_eq(metric("consumed_samples").values, ((double[]){2, 4, 10, 16, 20, 24, 28}),
                     7 * sizeof(double));
    cr_expect_str_eq(strstr(curve(), "\"loss\""), strstr(want, "\"loss\""));

    const char *later = "train.step_batch_size_schedule=0:2,110:8 checkpoint.ckpt_step=3";
    expect_contains(batch_of(later, 3), "samples 4 to 9");
    expect_contains(batch_of(later, 5), "samples 18 to 25");
}

/* The rates are those of a run whose batch was changed by hand. */
Test(long_runs, a_ramp_is_a_run_that_was_resumed_with_each_batch_size)
{
#define IN_SAMPLES " train.train_iters=null train.train_samples=20 scheduler.lr_warmup_samples=5 "
    expect_exit(0, RAMP IN_SAMPLES "checkpoint.save=ramp");
    expect_exit(0, QUICK IN_SAMPLES "checkpoint.save=saved" STOP(2));
    expect_exit(0, QUICK IN_SAMPLES "checkpoint.save=saved train.global_batch_size=6" STOP(4));
    expect_exit(0, QUICK IN_SAMPLES "checkpoint.save=saved train.global_batch_size=4");
    expect_same_shards("ramp/iter_0000005", "saved/iter_0000005");
}

Test(long_runs, an_epoch_has_the_training_samples_of_all_sources)
{
    expect_exit(0, "head -c 100 " ORACLES "/train/text.txt > a.txt && tail -c 45 " ORACLES
                   "/train/text.txt > b.txt");
#define EPOCHS QUICK "dataset.split=1,0,0 dataset.data_path=[a.txt,b.txt] train.num_epochs="
    /* The files hold 9 and 4 samples of 11 tokens. */
    expect_contains(expect_exit(0, EPOCHS "2").out, "2.00 epochs");
    cr_expect_eq(metric("loss").count, 13);
    expect_exit(0, EPOCHS "0.5 checkpoint.save=saved" STOP(2));
    expect_exit(0, EPOCHS "0.5 checkpoint.save=saved train.global_batch_size=1");
    cr_expect_arr_eq(metric("consumed_samples").values, ((double[]){2, 4, 5, 6, 7}),
                     5 * sizeof(double));
    cr_expect_eq(metric("loss").count, 5);
    expect_refusal(EPOCHS "1 dataset.data_path=nowhere", "nowhere");
}

Test(long_runs, milestones_are_saved_and_kept_for_good)
{
#define CONSTANT QUICK "checkpoint.save=saved scheduler.lr_decay_style=constant "
    expect_exit(0, CONSTANT "checkpoint.save_interval=2 checkpoint.save_retain_interval=3 "
                            "train.train_iters=8");
    cr_expect_str_eq(names_in("saved"), "iter_0000003 iter_0000006 iter_0000008");
    expect_exit(0, CONSTANT "checkpoint.save_interval=1 checkpoint.most_recent_k=2 "
                            "train.train_iters=11");
    cr_expect_str_eq(names_in("saved"), "iter_0000003 iter_0000006 iter_0000010 iter_0000011");
}

Test(long_runs, a_run_says_what_its_rate_will_do)
{
#define WSD                                                                                        \
    QUICK "checkpoint.save=saved scheduler.lr_decay_style=WSD scheduler.lr_warmup_iters=2 "        \
          "scheduler.lr_wsd_decay_style=linear scheduler.lr_wsd_decay_iters=3 "
    expect_contains(expect_exit(0, WSD "train.train_iters=8").out,
                    "0 in update 1; warm-up to 0.01 in update 3; constant to update 6; linear to "
                    "0.004 in update 8\n");
    expect_contains(expect_exit(0, WSD "train.train_iters=8").out, "the run is finished");
    outcome longer = expect_exit(0, WSD OVERRIDE "train.train_iters=12");
    expect_contains(longer.out, "0.01 in update 9; constant to update 10; linear to 0.004");
    expect_contains(longer.out, "JUMPS from 0.001");
}

static const char *contents_of(const char *folder)
{
    return expect_exit(0, text_of("find %s -type f -exec cksum {} + | sort", folder)).out;
}

Test(long_runs, the_manuals_walk_leads_from_megatron_to_a_release)
{
    expect_exit(0,
                "cp -r " ORACLES "/megatron/latent megatron && mv megatron/config.yaml model.yaml"
                " && head -c 9000 " ORACLES "/train/text.txt > web.txt"
                " && tail -c 9000 " ORACLES "/train/text.txt > code.txt");
    /* No family has that oracle's shared expert or router, so this model takes DeepSeek's. */
    expect_exit(0, "sed -i '/moe_shared_expert/d; s/^model:/&\\n  moe_router_pre_softmax: true/' "
                   "model.yaml");
    write_text("run.yaml",
               "dataset: {mock: false, shuffle: true, data_path: [90, web.txt, 10, code.txt]}\n"
               "train: {train_iters: 10, global_batch_size: 4, micro_batch_size: 1}\n"
               "scheduler: {lr_decay_style: constant}\n"
               "checkpoint: {save: runs/main, save_interval: 1, most_recent_k: 3,"
               " save_retain_interval: 4, dist_ckpt_strictness: ignore_all}\n");
#define JOB PTRAIN " run model.yaml run.yaml --device cpu --threads 1 "
    cr_expect_eq(resumed_after(expect_exit(0, JOB "checkpoint.load=megatron" STOP(3))), 2);
    expect_exit(
        0, "sed -i 's/global_batch_size: 4/step_batch_size_schedule: 0:4 160:6 0.3K:8/' run.yaml");
    expect_contains(expect_exit(0, JOB ON_TWO STOP(6)).out, "consumed samples:           26 ");
    expect_exit(0, "sed -i 's/90, web.txt, 10/40, web.txt, 60/' run.yaml && " JOB);
    expect_contains(expect_exit(0, JOB "train.train_iters=13").out, "constant to update 13");
    cr_expect_str_eq(names_in("runs/main"),
                     "iter_0000004 iter_0000008 iter_0000011 iter_0000012 iter_0000013");

    const char *trunk = contents_of("runs/main");
    outcome cooled = expect_exit(
        0, JOB "checkpoint.load=runs/main/iter_0000008 checkpoint.save=runs/cool "
               "train.train_iters=12 scheduler.lr_decay_style=WSD scheduler.lr_wsd_decay_iters=4 "
               "scheduler.lr_wsd_decay_style=linear" OVERRIDE);
    expect_contains(cooled.out, "0.02 in update 9; linear to 0.005 in update 12\n");
    cr_expect_null(strstr(cooled.out, "JUMPS"));
    cr_expect_str_eq(contents_of("runs/main"), trunk);

    write_text("long.yaml", "model: {seq_length: 32, rotary_base: 5000000}\n"
                            "train: {train_iters: 3, global_batch_size: 2}\n"
                            "checkpoint: {pretrained_checkpoint: runs/cool, save: runs/long}\n");
    expect_contains(expect_exit(0, JOB "long.yaml").out, "model.rotary_base: 10000 -> 5000000");
    expect_contains(expect_exit(0, PTRAIN " export --average runs/long/iter_* release").out,
                    "1, 2, 3");
    const char *config = read_file(scratch_path("release/config.json"), NULL);
    cr_expect_eq(json_field(config, "rope_theta"), 5e6);
    cr_expect_eq(json_field(config, "max_position_embeddings"), 32);
}

Test(long_runs, planning_searching_and_verifying_take_every_size_of_a_ramp)
{
#define STEPS " train.step_batch_size_schedule=0:2,1K:24 --world-size 2 "
    expect_contains(expect_exit(0, PLAN STEPS).out, "2 at first, 24 from sample 90");
    const char *found = expect_exit(0, PLAN STEPS "--search --memory 80GiB").out;
    cr_expect_null(strstr(found, "micro_batch_size=12"), "%s", found);
    expect_contains(expect_exit(0, PLAN "--world-size 2 --search --memory 80GiB").out,
                    "micro_batch_size=12");
    expect_exit(0, PTRAIN " verify " TINY_FILE STEPS FSDP2 "--device cpu --threads 1");
}
