/* Loss scaling, skipped updates, and how 16-bit gradients are summed. */
#include "base/count.h"
#include "optim/schedule.h"
#include "train/harness.h"

Test(precision, a_loss_scale_reaches_every_term_of_the_objective_and_is_undone_once)
{
    /* bf16 has fp32's range, so a power of two changes no digit. */
    const char *model = BF16 SPLITTABLE DEEPSEEK_LIKE ROUTER_LOSSES PP(2)
        EP(2) "dataset.eod_mask_loss=true dataset.eod_id=32 model.calculate_per_token_loss=true";
    run want = train_tiny(4, model);
    run got = train_tiny(4, text_of("%s mixed_precision.loss_scale=4096", model));
    cr_expect_eq(got.updates[2].state.loss_scale, 4096);
    cr_expect(have_same_bits(&got, &want));
}

Test(precision, fp16_gradients_are_near_those_of_fp32_and_need_their_scale)
{
    const char *model = GPT2_LIKE DROPOUT "model.init_method_std=0.02 train.global_batch_size=240 "
                                          "train.micro_batch_size=240 train.train_iters=1";
    run want = train_tiny(1, model);
    run scaled = train_tiny(1, text_of("%s" FP16 "mixed_precision.loss_scale=16384", model));
    run plain = train_tiny(1, text_of("%s" FP16 "mixed_precision.loss_scale=0.0625", model));
    cr_expect_lt(gradient_distance(&scaled, &want), 4 * 0x1p-11);
    cr_expect_gt(gradient_distance(&plain, &want), 40 * 0x1p-11);
}

Test(precision, overflows_halve_the_scale_and_leave_the_weights_and_the_schedule_alone)
{
    const char *model = FP16 SPLITTABLE "scheduler.lr_warmup_iters=3 scheduler.lr_decay_iters=40 "
                                        "mixed_precision.initial_loss_scale=4294967296";
    static const layout cases[] = {{1, ""}, {4, PP(2) DISTOPT}, {4, TP(2) FSDP2 EXACT_MUON}};
    for (const layout *l = cases; l < cases + PT_LENGTH(cases); l++) {
        run stuck = train_tiny(l->ranks, text_of("%s %s train.train_iters=4", model, l->settings));
        const double scales[] = {0x1p32, 0x1p32, 0x1p31, 0x1p30};
        for (int i = 0; i < 4; i++) {
            const pt_step_state *state = &stuck.updates[i].state;
            cr_expect(state->skipped && state->loss_scale == scales[i] && state->rates.lr == 0 &&
                          state->updates_done == 0,
                      "%s: %d", l->settings, i);
        }
        for (int t = 0; t < stuck.plan->model.n_tensors; t++)
            cr_expect_eq(distance(stuck.final[t], stuck.initial[t],
                                  pt_tensor_count(&stuck.plan->model.tensors[t])),
                         0);
    }
    run got = train_tiny(4, text_of("%s train.train_iters=24" PP(2) DISTOPT, model));
    const pt_step_state *last = &got.updates[23].state;
    cr_expect(!last->skipped && last->updates_done > 3 && last->updates_done < 20);
    cr_expect_eq(last->rates.lr,
                 pt_schedule_rates(got.plan->config, (last->updates_done - 1) * 24).lr);
}

/* Spoils one weight of the last rank's first tensor, so that only its stage can overflow. */
static pt_status step_with_one_bad_stage(pt_trainer *trainer, void *context, pt_error *err)
{
    const pt_executor *executor = &trainer->executor;
    if (executor->stage->index == 0) {
        /* A huge gain that meets only zeros going forward. */
        const pt_slot *gain = &executor->stage->slots[1], *words = &executor->stage->slots[0];
        void *weights = pt_executor_buffer(executor, executor->stage->unit_buffers[0].weights);
        pt_dtype_store(PT_F16, weights, gain->offset, 60000);
        for (int64_t row = 0; row < words->tensor->rows; row++)
            pt_dtype_store(PT_F16, weights, words->offset + row * words->tensor->cols, 0);
    }
    PT_TRY(pt_trainer_queue(trainer, err));
    return pt_trainer_collect(trainer, (pt_update_result *)context + executor->rank, err);
}

Test(precision, an_overflow_in_the_first_stage_alone_skips_the_update_on_all)
{
    pt_update_result results[2];
    with_trainers(
        pt_plan_build(test_arena(), tiny_config(2, FP16 PP(2) "mixed_precision.loss_scale=8192")),
        step_with_one_bad_stage, results);
    for (int rank = 0; rank < 2; rank++)
        cr_expect(isfinite(results[rank].loss) && results[rank].state.overflowed &&
                  results[rank].state.updates_done == 0);
    cr_expect_not(
        train_tiny(2, FP16 PP(2) "mixed_precision.loss_scale=8192").updates[0].state.skipped);
}

Test(precision, a_norm_above_the_threshold_skips_the_update)
{
    double norm = train_tiny(1, "").updates[0].state.grad_norm;
    for (int above = 0; above < 2; above++) {
        run got = train_tiny(
            2, text_of(FSDP2 "train.train_iters=1 optimizer.grad_norm_skip_threshold=%.9g",
                       norm * (above ? 0.999 : 1.001)));
        cr_expect_eq(got.updates[0].state.skipped, above);
        cr_expect_eq(
            distance(got.final[0], got.initial[0], pt_tensor_count(got.plan->model.tensors)) == 0,
            above);
    }
}

Test(precision, zeros_are_counted_once_and_padding_is_not)
{
    for (int i = 0; i < n_splits; i++) {
        run got = train_tiny(splits[i].ranks,
                             text_of(SPLITTABLE
                                     "optimizer.log_num_zeros_in_grad=true train.train_iters=1 %s",
                                     splits[i].settings));
        double n_zeros = 0;
        for (int t = 0; t < got.plan->model.n_tensors; t++)
            for (int64_t at = 0; at < pt_tensor_count(&got.plan->model.tensors[t]); at++)
                n_zeros += got.gradients[t][at] == 0;
        cr_expect(n_zeros > 0 && got.updates[0].state.totals.n_zeros == n_zeros, "%s",
                  splits[i].settings);
    }
}

/* The share of the elements that are not the other run's, rounded to bf16. */
static double share_not_rounded_once(const run *got, const run *exact)
{
    double n_other = 0;
    for (int t = 0; t < got->plan->model.n_tensors; t++)
        for (int64_t i = 0; i < pt_tensor_count(&got->plan->model.tensors[t]); i++)
            n_other +=
                pt_f32_to_bf16(got->gradients[t][i]) != pt_f32_to_bf16(exact->gradients[t][i]);
    return n_other / (double)pt_model_parameters(&got->plan->model);
}

Test(precision, fp32_accumulation_rounds_once_on_every_path_and_a_plain_sum_at_every_hop)
{
    static const char *const cases[][2] = {
        {BF16, ""},    {BF16, DISTOPT BUCKETS}, {BF16, FSDP1(optim_grads) NO_OVERLAP},
        {BF16, FSDP2}, {MXFP8, DISTOPT},        {NVFP4, FSDP2}};
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        const char *both = text_of(
            "%s" BF16_GRADIENTS "train.train_iters=1 train.micro_batch_size=3", cases[i][0]);
        /* The same bf16 gradients are reduced in fp32. */
        run exact =
            train_tiny(8, text_of("%s" FSDP2 "ddp.megatron_fsdp_grad_comm_dtype=fp32", both));
        run once = train_tiny(8, text_of("%s %s" FP32_SUMS, both, cases[i][1]));
        run hops = train_tiny(8, text_of("%s %s", both, cases[i][1]));
        cr_expect_eq(share_not_rounded_once(&once, &exact), 0, "%s %s", cases[i][0], cases[i][1]);
        cr_expect_gt(share_not_rounded_once(&hops, &exact), 0.2, "%s %s", cases[i][0], cases[i][1]);
    }
}

Test(precision, fp32_accumulation_gives_the_gradient_on_every_layout)
{
    const char *model =
        FP16 BF16_GRADIENTS FP32_SUMS "train.train_iters=1 train.micro_batch_size=1";
    run want = train_tiny(1, "train.train_iters=1");
    for (int i = 0; i < n_layouts; i++) {
        run got = train_tiny(layouts[i].ranks, text_of("%s %s", model, layouts[i].settings));
        cr_expect_lt(gradient_distance(&got, &want), 8 * 0x1p-11, "%s", layouts[i].settings);
    }
}

Test(precision, remainders_keep_all_of_an_fp32_master)
{
    const char *model = BF16 DISTOPT "train.train_iters=1";
    run want = train_tiny(3, model), got = train_tiny(3, text_of("%s" STATE(fp32, fp32), model));
    cr_assert_eq(got.plan->config->precision.master, PT_REMAINDER);
    cr_expect(have_same_bits(&got, &want));
}
