/* Every way to shard, against one rank with one microbatch. */
#include "base/count.h"
#include "train/harness.h"

#define WHOLE_BATCH " train.micro_batch_size=24 "

static void expect_every_layout_matches(const char *model)
{
    run want = train_tiny(1, text_of("%s" WHOLE_BATCH, model));
    cr_assert_lt(want.updates[0].state.clip_factor, 1, "clipping should be active");
    for (int i = 0; i < 2 * n_layouts; i++) {
        const char *what =
            text_of("%s %s %s", model, layouts[i / 2].settings, i % 2 ? OVERLAP : NO_OVERLAP);
        run got = train_tiny(layouts[i / 2].ranks, what);
        expect_same_training(&got, &want, what);
    }
}

Test(layouts, a_llama_trains_as_on_one_rank)
{
    expect_every_layout_matches("model.qk_layernorm=true");
}

Test(layouts, a_tied_gpt2_with_dropout_trains_as_on_one_rank)
{
    expect_every_layout_matches(GPT2_LIKE DROPOUT);
}

Test(layouts, a_hybrid_pattern_under_sgd_trains_as_on_one_rank)
{
    expect_every_layout_matches("model.num_layers=3 model.hybrid_layer_pattern='--*' "
                                "optimizer.optimizer=sgd optimizer.lr=1 optimizer.clip_grad=0.1");
}

Test(layouts, the_size_of_a_microbatch_changes_nothing)
{
    run want = train_tiny(1, DROPOUT WHOLE_BATCH);
    const int sizes[] = {2, 3, 6};
    for (int i = 0; i < PT_LENGTH(sizes); i++) {
        const char *what = text_of(DROPOUT HFSDP "train.micro_batch_size=%d", sizes[i]);
        run got = train_tiny(4, what);
        expect_same_training(&got, &want, what);
    }
}

Test(layouts, a_model_smaller_than_its_shards_trains)
{
    const char *model = "model.hidden_size=4 model.ffn_hidden_size=3 model.kv_channels=2 "
                        "model.num_attention_heads=1 model.num_query_groups=1 ";
    run want = train_tiny(1, model), got = train_tiny(12, text_of("%s" HFSDP, model));
    expect_same_training(&got, &want, model);
}

Test(layouts, overlap_and_reruns_change_no_bit)
{
    run want = train_tiny(4, HFSDP BF16 DROPOUT NO_OVERLAP);
    for (int rerun = 0; rerun < 3; rerun++) {
        run got = train_tiny(4, HFSDP BF16 DROPOUT OVERLAP);
        cr_expect_eq(gradient_distance(&got, &want) + curve_distance(&got, &want), 0);
    }
}

Test(layouts, bf16_stays_near_one_rank_on_every_layout)
{
    run want = train_tiny(1, BF16), exact = train_tiny(1, "");
    cr_expect_gt(gradient_distance(&want, &exact), 1e-3);
    cr_expect_lt(gradient_distance(&want, &exact), 5e-2);
    for (int i = 0; i < n_layouts; i++) {
        run got = train_tiny(layouts[i].ranks, text_of(BF16 "%s", layouts[i].settings));
        /* The first gradient has the same bf16 terms, summed in fp32. Later, a master weight may
         * round the other way. */
        cr_expect_leq(gradient_distance(&got, &want), 1e-5, "%s", layouts[i].settings);
        cr_expect_leq(curve_distance(&got, &want), 5e-3, "%s", layouts[i].settings);
    }
}

Test(layouts, gradients_and_reductions_in_16_bits_round_but_lose_nothing)
{
    static const layout in_16_bits[] = {
        {4, "mixed_precision.grad_reduce_in_fp32=false"},
        {4, DISTOPT "mixed_precision.grad_reduce_in_fp32=false"},
        {4, HFSDP "mixed_precision.grad_reduce_in_fp32=false"},
        {4, HFSDP "ddp.megatron_fsdp_grad_comm_dtype=bf16"},
        {4, HSDP NO_OVERLAP "ddp.megatron_fsdp_grad_comm_dtype=bf16"},
        {3, FSDP1(optim) "ddp.megatron_fsdp_grad_comm_dtype=bf16"},
        {4, HFSDP "ddp.megatron_fsdp_main_grads_dtype=bf16 ddp.megatron_fsdp_grad_comm_dtype=fp32"},
    };
    run want = train_tiny(1, BF16);
    for (int i = 0; i < PT_LENGTH(in_16_bits); i++) {
        run got = train_tiny(in_16_bits[i].ranks, text_of(BF16 "%s", in_16_bits[i].settings));
        /* A few roundings of 2^-9 each; one lost sample in 24 would be ten times as much. */
        double off = gradient_distance(&got, &want);
        cr_expect(off > 1e-4 && off < 1e-2, "%s: %g", in_16_bits[i].settings, off);
    }
}
