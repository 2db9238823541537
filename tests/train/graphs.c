/* Replay against eager execution, and what is captured when. */
#include "base/count.h"
#include "train/harness.h"

#define MODEL GPT2_LIKE BF16 DROPOUT "train.train_iters=5 scheduler.lr_warmup_iters=3 "

static void expect_replay_equals_eager(int ranks, const char *settings)
{
    static const char *const captures[] = {
        OVERLAP ITERATION_GRAPH STEP_GRAPH "model.cuda_graph_warmup_steps=1",
        OVERLAP BLOCK_GRAPHS "model.cuda_graph_warmup_steps=0",
        NO_OVERLAP ITERATION_GRAPH,
    };
    run want = train_tiny(ranks, settings);
    for (int c = 0; c < PT_LENGTH(captures); c++) {
        run got = train_tiny(ranks, text_of("%s %s", settings, captures[c]));
        cr_expect(have_same_bits(&got, &want), "%s %s", settings, captures[c]);
    }
}

Test(graphs, replay_equals_eager_on_every_layout)
{
    for (int i = 0; i < n_layouts; i++)
        expect_replay_equals_eager(layouts[i].ranks, text_of(MODEL "%s", layouts[i].settings));
}

Test(graphs, replay_equals_eager_on_every_split)
{
    for (int i = 0; i < n_splits; i++)
        expect_replay_equals_eager(
            splits[i].ranks, text_of(MODEL SPLITTABLE "train.global_batch_size=8 dataset.eod_id=32 "
                                                      "dataset.eod_mask_loss=true %s",
                                     splits[i].settings));
}

Test(graphs, replay_equals_eager_with_padded_experts)
{
    for (int i = 1; i < n_expert_splits; i += 2)
        expect_replay_equals_eager(
            expert_splits[i].ranks,
            text_of(BF16 DROPOUT SPLITTABLE DEEPSEEK_LIKE ROUTER_LOSSES PADDED(
                        0.9) "train.train_iters=5 train.global_batch_size=8 %s",
                    expert_splits[i].settings));
}

Test(graphs, replay_equals_eager_with_every_optimizer_and_precision)
{
    static const char *const settings[] = {
        "optimizer.optimizer=muon" TP(2) STATE(bf16, fp16),
        HFSDP STATE(fp8, fp8) OFFLOAD(0.7),
        FP16 "mixed_precision.initial_loss_scale=4194304 mixed_precision.hysteresis=1" PP(2),
        DELAYED FSDP2 BF16_GRADIENTS FP32_SUMS,
        NVFP4 DISTOPT EXPERTS PADDED(2) EP(2),
    };
    for (int i = 0; i < PT_LENGTH(settings); i++)
        expect_replay_equals_eager(
            4, text_of(MODEL SPLITTABLE "train.global_batch_size=8 %s", settings[i]));
}

/* How many graphs exist after each of three updates. */
static pt_status count_graphs(pt_trainer *trainer, void *context, pt_error *err)
{
    int *counts = context;
    for (int i = 0; i < 3; i++) {
        pt_update_result result;
        PT_TRY(pt_trainer_queue(trainer, err));
        PT_TRY(pt_trainer_collect(trainer, &result, err));
        for (int g = 0; g < trainer->executor.stage->update.n_graphs; g++)
            counts[i] += trainer->executor.graphs[g] != NULL;
    }
    return PT_OK;
}

Test(graphs, what_the_keys_name_is_captured_after_the_warm_up)
{
    static const struct {
        int n_graphs;
        const char *settings;
    } cases[] = {
        {0, ""},
        {1, ITERATION_GRAPH},
        {1, STEP_GRAPH},
        {2, ITERATION_GRAPH STEP_GRAPH},
        /* Two microbatches, forward and backward, through one attention block and two MLPs. */
        {12, BLOCK_GRAPHS},
        {4, BLOCK_GRAPHS "model.cuda_graph_modules=attn"},
        {8, "model.external_cuda_graph=true model.cuda_graph_scope=[mlp]"},
        {12, "model.enable_cuda_graph=true model.cuda_graph_scope=attn,mlp"},
        {1, ITERATION_GRAPH "model.cuda_graph_impl=local model.cuda_graph_scope=full_iteration"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        const pt_config *config =
            tiny_config(1, text_of("model.num_layers=3 model.hybrid_layer_pattern='-*-' "
                                   "train.micro_batch_size=12 model.cuda_graph_warmup_steps=2 %s",
                                   cases[i].settings));
        int counts[3] = {0};
        with_trainers(pt_plan_build(test_arena(), config), count_graphs, counts);
        cr_expect(counts[1] == 0 && counts[2] == cases[i].n_graphs, "%s: %d, then %d",
                  cases[i].settings, counts[1], counts[2]);
    }
}
