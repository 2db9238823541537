/* A schedule of batch sizes trains each update as a constant batch of its size would. */
#include "base/count.h"
#include "config/batch_schedule.h"
#include "train/harness.h"

#define STEPS " train.step_batch_size_schedule="
#define CONSTANT_RATE " scheduler.lr_decay_style=constant "

Test(ramps, the_arithmetic_agrees_with_counting_update_by_update)
{
    pt_batch_schedule schedule;
    cr_assert_null(pt_batch_schedule_read(&schedule, " 0.15k:40, 0:4\t109:7 200:3 1K:9 ", 10, 0));
    for (double start = 0; start < 30; start++) {
        double consumed = start;
        for (int n = 0; n < 40; n++) {
            cr_assert_eq(pt_batch_schedule_samples(&schedule, start, n), consumed - start);
            cr_assert_eq(pt_batch_schedule_updates(&schedule, start, consumed), n);
            cr_assert_eq(pt_batch_schedule_updates(&schedule, start, consumed + 1), n + 1);
            consumed += consumed < 10    ? 4
                        : consumed < 15  ? 7
                        : consumed < 20  ? 40
                        : consumed < 100 ? 3
                                         : 9;
        }
    }
}

Test(ramps, lengths_in_updates_become_the_samples_of_those_updates)
{
    const pt_config *config =
        tiny_config(1, STEPS "0:2,44:5 train.train_iters=6 scheduler.lr_warmup_iters=3 "
                             "scheduler.lr_decay_style=WSD scheduler.lr_wsd_decay_iters=2");
    cr_expect_eq(config->scheduler.lr_warmup_steps, 2 + 2 + 5);
    cr_expect_eq(config->scheduler.lr_decay_steps, 2 + 2 + 4 * 5);
    cr_expect_eq(config->scheduler.wsd_decay_steps, 2 * 5);
    config = tiny_config(1, STEPS "0:2,44:5 train.train_iters=null train.train_samples=10");
    cr_expect_eq(config->train.train_iters, 4);
}

/* The ramp's plan is for a batch that it never reaches, so any use of that size would show. */
Test(ramps, a_small_batch_has_the_bits_of_a_run_that_knows_no_other)
{
    static const layout cases[] = {
        {1, "model.calculate_per_token_loss=true dataset.eod_mask_loss=true dataset.eod_id=32"},
        {2, FSDP2 EXPERTS ROUTER_LOSSES MTP(2)},
        {2, PP(2) VPP(2) FP16},
        {2, DISTOPT EXPERTS ROUTER_LOSSES PADDED(2) ITERATION_GRAPH STEP_GRAPH
         "model.cuda_graph_warmup_steps=1 model.calculate_per_token_loss=true"},
    };
    for (const layout *c = cases; c < cases + PT_LENGTH(cases); c++) {
        const char *shared = text_of(SPLITTABLE CONSTANT_RATE "%s", c->settings);
        run want = train_tiny(c->ranks, text_of("%s train.global_batch_size=4", shared));
        run got = train_tiny(c->ranks, text_of("%s" STEPS "0:4,1M:14", shared));
        cr_expect(have_same_bits(&got, &want), "%s", c->settings);
        cr_expect_float_eq(got.updates[0].flops / want.updates[0].flops, 1, 1e-12);
    }
}

Test(ramps, layouts_and_graphs_agree_as_the_batch_rises_and_falls)
{
    const char *ramp = SPLITTABLE STEPS "0:2,48:10,288:4 train.train_iters=6 ";
    run want = train_tiny(1, ramp);
    const int64_t consumed[] = {2, 4, 14, 24, 28, 32};
    for (int i = 0; i < PT_LENGTH(consumed); i++)
        cr_expect_eq(want.updates[i].consumed_samples, consumed[i]);
    static const layout cases[] = {
        {4, PP(4)},
        {4, PP(2) VPP(2) DISTOPT OVERLAP},
        {2, FSDP2 ITERATION_GRAPH STEP_GRAPH "model.cuda_graph_warmup_steps=1"},
        {4, TP(2) CP(2) BLOCK_GRAPHS "model.cuda_graph_warmup_steps=1"},
    };
    for (const layout *c = cases; c < cases + PT_LENGTH(cases); c++) {
        run got = train_tiny(c->ranks, text_of("%s%s", ramp, c->settings));
        expect_same_training(&got, &want, c->settings);
    }
}

enum { N_AHEAD_UPDATES = 6 };

static pt_status queue_ahead(pt_trainer *trainer, void *context, pt_error *err)
{
    pt_update_result *results = context;
    PT_TRY(pt_trainer_queue(trainer, err));
    for (int i = 0; i < N_AHEAD_UPDATES; i++) {
        if (i + 1 < N_AHEAD_UPDATES)
            PT_TRY(pt_trainer_queue(trainer, err));
        PT_TRY(pt_trainer_collect(trainer, &results[i], err));
    }
    return PT_OK;
}

/* A GPU's host queues an update before it knows how the last one ended. */
Test(ramps, queueing_ahead_changes_no_rate)
{
    run want = train_tiny(1, STEPS "0:1,22:5,132:2 train.train_iters=6");
    pt_update_result got[N_AHEAD_UPDATES];
    with_trainers(want.plan, queue_ahead, got);
    for (int i = 0; i < N_AHEAD_UPDATES; i++) {
        cr_expect_eq(got[i].state.rates.lr, want.updates[i].state.rates.lr, "update %d", i + 1);
        cr_expect_eq(got[i].loss, want.updates[i].loss, "update %d", i + 1);
    }
}
