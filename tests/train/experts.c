/* Expert layers and latent attention, on every kind of layout against one rank. */
#include "base/count.h"
#include "train/harness.h"

#define SMALL SPLITTABLE " train.global_batch_size=8 train.train_iters=2 "

static void expect_every_split_matches(const char *model)
{
    run want = train_tiny(1, text_of(SMALL "%s", model));
    for (int i = 0; i < n_expert_splits; i++) {
        const char *what = text_of(SMALL "%s %s %s", model, expert_splits[i].settings,
                                   i % 2 ? OVERLAP : NO_OVERLAP);
        run got = train_tiny(expert_splits[i].ranks, what);
        expect_same_training(&got, &want, what);
    }
}

Test(experts, a_deepseek_with_every_loss_trains_as_on_one_rank)
{
    expect_every_split_matches(DEEPSEEK_LIKE ROUTER_LOSSES "model.moe_layer_freq=[0,1,1,1]");
}

Test(experts, experts_with_biases_and_dropout_train_as_on_one_rank)
{
    expect_every_split_matches(GPT2_LIKE DROPOUT EXPERTS
                               "model.moe_shared_expert_intermediate_size=4");
}

Test(experts, a_microbatch_of_several_sequences_is_balanced_as_on_one_rank)
{
    const char *model =
        SMALL EXPERTS ROUTER_LOSSES "train.micro_batch_size=4 model.num_query_groups=6 ";
    run want = train_tiny(1, model),
        got = train_tiny(12, text_of("%s" TP(3) SP CP(2) EP(4), model));
    expect_same_training(&got, &want, "runs of tokens that straddle sequences");
}

/* With no attention before them, experts are chosen by the letter alone. */
#define BY_LETTER                                                                                  \
    EXPERTS " model.num_layers=2 model.hybrid_layer_pattern=EE model.moe_router_topk=1 "           \
            "model.moe_router_score_function=sigmoid "

Test(experts, nothing_is_lost_when_all_tokens_or_most_pick_one_expert)
{
    /* With one letter a router's whole gradient is one dot product. That of "a" nearly cancels. */
    static const char *const texts[] = {"xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx",
                                        "xxxbxxxxxxxxxcxxxxxxdxxxxxxxxxxxxxxxxbbxxxxxxxexxx"};
    static const layout meshes[] = {
        {4, EP(4)}, {8, EP(4) ETP(2) RECOMPUTE(uniform, 1)}, {12, CP(3) EP(12)}};
    for (int t = 0; t < PT_LENGTH(texts); t++) {
        const char *model =
            text_of(SMALL BY_LETTER "dataset.data_path=%s", write_text("few.txt", texts[t]));
        run want = train_tiny(1, model);
        for (int i = 0; i < PT_LENGTH(meshes); i++) {
            run got = train_tiny(meshes[i].ranks, text_of("%s %s", model, meshes[i].settings));
            expect_same_training(&got, &want, text_of("%s %s", texts[t], meshes[i].settings));
        }
    }
}

Test(experts, a_capacity_drops_the_same_tokens_with_or_without_padding)
{
    const char *model = SMALL GPT2_LIKE EXPERTS ROUTER_LOSSES;
    run dropless = train_tiny(1, model),
        ample = train_tiny(2, text_of("%s" PADDED(6) EP(2), model));
    expect_same_training(&ample, &dropless, "a capacity of every token");

    run tight = train_tiny(1, text_of("%s model.moe_expert_capacity_factor=0.8", model));
    run padded = train_tiny(4, text_of("%s" PADDED(0.8) EP(2) ETP(2), model));
    run parallel = train_tiny(4, text_of("%s model.moe_expert_capacity_factor=0.8" EP(4), model));
    run earliest =
        train_tiny(1, text_of("%s" PADDED(0.8) "model.moe_token_drop_policy=position", model));
    expect_same_training(&padded, &tight, "padded");
    expect_same_training(&parallel, &tight, "not padded");
    cr_expect_gt(gradient_distance(&tight, &dropless), 0.1);
    cr_expect_gt(gradient_distance(&tight, &earliest), 0.1);
}

/* A small step against the gradient lowers the objective by the rate times its square. */
Test(experts, each_router_loss_enters_the_gradient_as_it_is_logged)
{
    static const char *const losses[] = {
        "model.moe_aux_loss_coeff=30",
        "model.moe_router_load_balancing_type=seq_aux_loss model.moe_aux_loss_coeff=30",
        "model.moe_z_loss_coeff=30",
    };
    const char *one_batch =
        write_text("batch.txt", "The quick brown fox jumps over the lazy dog!!");
    for (int i = 0; i < PT_LENGTH(losses); i++) {
        run got = train_tiny(
            2,
            text_of(EXPERTS EP(
                        2) "train.global_batch_size=4 train.micro_batch_size=2 "
                           "dataset.shuffle=false optimizer.optimizer=sgd optimizer.lr=1e-4 "
                           "optimizer.min_lr=1e-4 "
                           "optimizer.weight_decay=0 optimizer.clip_grad=1 dataset.data_path=%s %s",
                    one_batch, losses[i]));
        double objective[2];
        for (int u = 0; u < 2; u++) {
            pt_router_sums sums = got.updates[u].state.totals.router;
            objective[u] = got.updates[u].loss + 30 * (sums.aux + sums.seq_aux + sums.z);
        }
        double slope = (objective[0] - objective[1]) / 1e-4, norm = got.updates->state.grad_norm;
        cr_expect(norm > 10 && fabs(slope / norm - 1) < 0.02, "%s: %g, not %g", losses[i], slope,
                  norm);
    }
}

Test(experts, the_bias_moves_by_its_rate_against_the_load_of_the_whole_batch)
{
    run got =
        train_tiny(8, SMALL DEEPSEEK_LIKE BF16 TP(2) SP CP(2) EP(2) FSDP2 "train.train_iters=1");
    int n_biases = 0;
    for (int t = 0; t < got.plan->model.n_tensors; t++) {
        if (got.plan->model.tensors[t].role != PT_BALANCING)
            continue;
        n_biases++;
        const float *load = got.gradients[t], mean = 8 * 12 * 4 / 12.0f;
        float total = 0;
        for (int e = 0; e < 12; e++) {
            total += load[e];
            cr_expect_eq(got.final[t][e], 0.03f * (float)((load[e] < mean) - (load[e] > mean)));
        }
        cr_expect_eq(total, 12 * mean);
    }
    cr_expect_eq(n_biases, 4);
}

Test(experts, latent_attention_trains_without_sequence_parallelism_or_compressed_queries)
{
    const char *model = SMALL LATENT DROPOUT "model.q_lora_rank=null model.qk_layernorm=true ";
    run want = train_tiny(1, model), got = train_tiny(6, text_of("%s" TP(3) CP(2), model));
    expect_same_training(&got, &want, model);
}
