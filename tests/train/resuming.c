/* Stopping is invisible, and a checkpoint is the same whatever layout holds it. */
#include <unistd.h>

#include "base/count.h"
#include "checkpoint/format/folder.h"
#include "checkpoint/state/saver.h"
#include "train/harness.h"
#include "train/loop.h"

#define SCHEDULE                                                                                   \
    " train.train_iters=6 train.global_batch_size=12 scheduler.lr_warmup_iters=2 "                 \
    "logger.log_interval=0 "
#define GROUPS                                                                                     \
    " optimizer.param_groups=[{match:\t\"*.mlp.*\",lr_mult:\t2,wd_mult:\t0.5}] "                   \
    "optimizer.decoupled_lr=0.02 "
#define RESCALING " mixed_precision.initial_loss_scale=1048576 mixed_precision.loss_scale_window=2 "

static pt_status run_loop(pt_trainer *trainer, void *context, pt_error *err)
{
    (void)context;
    pt_arena arena = {0};
    pt_status status = pt_loop_run(trainer, &arena, &(bool){false}, err);
    pt_arena_free(&arena);
    return status;
}

static pt_status save_at_once(pt_trainer *trainer, void *context, pt_error *err)
{
    (void)context;
    pt_arena arena = {0};
    pt_saver saver = {0};
    pt_status status = pt_saver_open(&saver, &arena, &trainer->executor, &trainer->origin, err);
    if (status == PT_OK)
        status = pt_saver_save(
            &saver,
            (pt_save_request){.progress = pt_trainer_progress(trainer), .metrics_descriptor = -1},
            err);
    if (status == PT_OK)
        status = pt_saver_finish(&saver, err);
    pt_saver_close(&saver);
    pt_arena_free(&arena);
    return status;
}

static void run_leg(const char *file, int ranks, const char *settings, const char *folder,
                    trainer_body *body)
{
    const char *words = text_of("%s checkpoint.save=%s", settings, scratch_path(folder));
    const pt_config *config = file ? load_config(file, ranks, words) : tiny_config(ranks, words);
    int lock = -1;
    pt_error err = {{0}};
    assert_ok(pt_folder_claim(&lock, config->checkpoint.save, &err), err);
    cr_assert_not_null(freopen("/dev/null", "w", stdout));
    with_trainers(pt_plan_build(test_arena(), config), body, NULL);
    close(lock);
}

static void open_saved(pt_reader *reader, const char *folder, int64_t iteration)
{
    pt_error err = {{0}};
    const char *path = folder[0] == '/' ? folder : scratch_path(folder);
    assert_ok(pt_reader_open(reader, pt_folder_path(test_arena(), path, iteration), &err), err);
}

static const float *values_of(pt_reader *reader, const char *name)
{
    const pt_saved_array *array = pt_manifest_find(&reader->manifest, name);
    cr_assert_not_null(array, "%s", name);
    int64_t count = array->rows * array->cols;
    float *values = PT_NEW(test_arena(), float, count);
    pt_error err = {{0}};
    assert_ok(pt_reader_read_floats(reader, array, (pt_box){0, 1, count, count}, values, &err),
              err);
    return values;
}

/* The worst relative distance over all arrays, or infinity if anything else differs. */
static double checkpoint_distance(const char *a, const char *b, int64_t iteration)
{
    pt_reader got, want;
    open_saved(&got, a, iteration);
    open_saved(&want, b, iteration);
    pt_progress x = got.manifest.progress, y = want.manifest.progress;
    bool alike = got.manifest.n_arrays == want.manifest.n_arrays &&
                 x.consumed_samples == y.consumed_samples && x.updates_done == y.updates_done &&
                 x.scheduled_samples == y.scheduled_samples && x.scaler.scale == y.scaler.scale &&
                 x.scaler.clean_steps == y.scaler.clean_steps &&
                 x.scaler.hysteresis == y.scaler.hysteresis && y.updates_done > 0;
    double worst = alike ? 0 : INFINITY;
    for (int64_t i = 0; i < want.manifest.n_arrays; i++) {
        const pt_saved_array *array = &want.manifest.arrays[i];
        const float *wanted = values_of(&want, array->name);
        int64_t count = array->rows * array->cols;
        double off = distance(values_of(&got, array->name), wanted, count);
        if (off != 0)
            worst = isnan(off) ? INFINITY : fmax(worst, off / length_of(wanted, count));
    }
    pt_reader_close(&got);
    pt_reader_close(&want);
    return worst;
}

/* Every kind of state, on a layout that suits it. */
static const layout states[] = {
    {3, GPT2_LIKE DROPOUT GROUPS},
    {4,
     BF16 DROPOUT HFSDP STATE(bf16, bf16) ITERATION_GRAPH STEP_GRAPH "checkpoint.async_save=true"},
    {4, BF16 TP(2) HSDP STATE(fp8, fp8) OFFLOAD(0.4)},
    {2, BF16 STATE(fp16, fp16) OFFLOAD(0.7) "optimizer.main_params_dtype=fp16"},
    {4, FP16 RESCALING GPT2_LIKE PP(2) DISTOPT "optimizer.optimizer=sgd"},
    {4,
     DELAYED TP(4) "optimizer.optimizer=muon model.ffn_hidden_size=44 model.num_attention_heads=4"},
    {4,
     NVFP4 DEEPSEEK_LIKE EP(2) FSDP2 GROUPS "optimizer.optimizer=muon checkpoint.async_save=true"},
};

Test(resuming, six_updates_equal_two_and_one_and_three_in_every_bit_of_every_kind_of_state)
{
    for (int i = 0; i < PT_LENGTH(states); i++) {
        const char *all = text_of(SPLITTABLE SCHEDULE "%s", states[i].settings);
        const char *whole = text_of("whole%d", i), *legs = text_of("legs%d", i);
        run_leg(NULL, states[i].ranks, all, whole, run_loop);
        const int stops[] = {2, 3, 0};
        for (int leg = 0; leg < PT_LENGTH(stops); leg++)
            run_leg(NULL, states[i].ranks, text_of("%s train.exit_interval=%d", all, stops[leg]),
                    legs, run_loop);
        cr_expect_eq(checkpoint_distance(legs, whole, 6), 0, "%s", states[i].settings);
    }
}

static void expect_copies_alike(const char *model, const layout *each, int count)
{
    const char *first = text_of("first%d", count), *from = first;
    run_leg(NULL, 1, text_of("%s train.exit_interval=2", model), first, run_loop);
    for (int i = 0; i < count; i++) {
        const char *to = text_of("copy%d-%d", count, i);
        run_leg(NULL, each[i].ranks,
                text_of("%s %s checkpoint.load=%s", model, each[i].settings, scratch_path(from)),
                to, save_at_once);
        cr_expect_eq(checkpoint_distance(to, first, 2), 0, "%s %s", model, each[i].settings);
        from = to;
    }
}

Test(resuming, each_layout_loads_the_one_before_and_saves_the_same_numbers)
{
    expect_copies_alike(SCHEDULE GPT2_LIKE BF16 STATE(fp8, fp16) "train.global_batch_size=24",
                        layouts, n_layouts);
    expect_copies_alike(
        SCHEDULE SPLITTABLE GPT2_LIKE DELAYED STATE(bf16, fp32) "model.add_qkv_bias=true", splits,
        n_splits);
    expect_copies_alike(SCHEDULE SPLITTABLE DEEPSEEK_LIKE EXACT_MUON "train.global_batch_size=8",
                        expert_splits, n_expert_splits);
}

Test(resuming, a_run_over_three_layouts_ends_where_one_rank_does)
{
    const char *model = SCHEDULE SPLITTABLE EXPERTS DROPOUT GROUPS EXACT_MUON;
    run_leg(NULL, 1, model, "whole", run_loop);
    run_leg(NULL, 4, text_of("%s" HFSDP EP(2) "train.exit_interval=2", model), "legs", run_loop);
    run_leg(NULL, 4, text_of("%s" TP(2) SP PP(2) "train.exit_interval=4", model), "legs", run_loop);
    run_leg(NULL, 3, model, "legs", run_loop);
    cr_expect_lt(checkpoint_distance("legs", "whole", 6), 1e-4);
}

Test(resuming, state_changes_its_type_with_one_rounding)
{
    const char *load = text_of("checkpoint.load=%s", scratch_path("fp32"));
    run_leg(NULL, 1, SCHEDULE "train.exit_interval=2", "fp32", run_loop);
    run_leg(NULL, 2, text_of(SCHEDULE BF16 DISTOPT STATE(fp16, fp8) "%s", load), "low-precision",
            save_at_once);
    run_leg(NULL, 3, text_of(SCHEDULE "checkpoint.load=%s", scratch_path("low-precision")), "again",
            save_at_once);
    double off = checkpoint_distance("again", "fp32", 2);
    /* v is the square of a root with three bits. */
    cr_expect(off > 0x1p-6 && off < 0x1p-3, "%g", off);
}

#define VERSION_1 SOURCE_ROOT "/tests/checkpoint/version-1"

static pt_status evaluate(pt_trainer *trainer, void *result, pt_error *err)
{
    return pt_trainer_evaluate(trainer, PT_VALID, result, err);
}

Test(resuming, the_first_format_opens_whole_and_trains_on)
{
    const char *load = "checkpoint.load=" VERSION_1;
    const char *alone = "model.tensor_model_parallel_size=1 model.sequence_parallel=false";
    run_leg(VERSION_1 "/config.yaml", 1, text_of("%s %s", load, alone), "copy", save_at_once);
    cr_expect_eq(checkpoint_distance("copy", VERSION_1, 2), 0);

    pt_evaluation got;
    const char *in_fp32 =
        text_of("%s %s validation.skip_train=true mixed_precision=null", load, alone);
    with_trainers(pt_plan_build(test_arena(), load_config(VERSION_1 "/config.yaml", 1, in_fp32)),
                  evaluate, &got);
    cr_expect_float_eq(got.loss, 3.620512, 1e-5);

    run_leg(VERSION_1 "/config.yaml", 2, load, "further", run_loop);
    pt_reader reader;
    open_saved(&reader, "further", 4);
    pt_progress end = reader.manifest.progress;
    cr_expect(end.consumed_samples == 16 && end.updates_done == 4 && end.scaler.scale == 256);
    pt_reader_close(&reader);
}
