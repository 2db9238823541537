/* ptrain export averages the weights of several checkpoints. */
#include "cli/adapter_runs.h"
#include "cli/long_runs/weights.h"

#define AVERAGE EXPORT "--average "
#define THREE "saved/iter_0000001 saved/iter_0000002 saved "

static void expect_mean_of_three(const char *name)
{
    exported_tensor mean = read_exported("mean", name), a = read_exported("1", name);
    exported_tensor b = read_exported("2", name), c = read_exported("3", name);
    cr_assert_neq(memcmp(a.values, c.values, a.count * sizeof *a.values), 0, "%s", name);
    for (int64_t i = 0; i < mean.count; i++)
        cr_assert_eq(mean.values[i], (float)(((double)a.values[i] + b.values[i] + c.values[i]) / 3),
                     "%s", name);
}

static void export_three_and_their_mean(void)
{
    expect_exit(0, "for i in 1 2 3; do " EXPORT "saved/iter_000000$i $i || exit; done");
    expect_contains(expect_exit(0, AVERAGE THREE "mean").out, "the mean of updates 1, 2, 3 to");
}

Test(averages, every_weight_is_the_rounded_mean_whatever_layout_saved_it)
{
    expect_exit(0, QUICK SAVES STOP(1));
    expect_exit(0, QUICK SAVES ON_TWO);
    export_three_and_their_mean();
    expect_mean_of_three("model.embed_tokens.weight");
    expect_mean_of_three("model.layers.0.self_attn.k_proj.weight");
    expect_mean_of_three("model.norm.weight");
}

Test(averages, adapters_are_merged_first)
{
    copy_base("llama");
    expect_exit(0, ON_BASE LORA SAVES "train.train_iters=3");
    export_three_and_their_mean();
    expect_mean_of_three("model.layers.1.mlp.down_proj.weight");
    expect_contains(expect_exit(2, AVERAGE THREE "peft --adapter").err, "takes one checkpoint");
}

Test(averages, other_models_and_repeats_are_refused_and_strangers_get_a_warning)
{
    expect_exit(0, QUICK SAVES);
    expect_exit(0, QUICK "checkpoint.save=other model.rotary_base=50");
    expect_refusal(AVERAGE "saved other mean",
                   "model.rotary_base is 10000 in \"saved/iter_0000003\"");
    expect_refusal(AVERAGE "saved saved/iter_0000003/ mean", "named twice");
    expect_refusal(AVERAGE THREE, "saved");
    expect_exit(0, "test ! -e mean");

    expect_exit(0, QUICK "checkpoint.save=branch checkpoint.load=saved/iter_0000001");
    cr_expect_str_empty(expect_exit(0, AVERAGE "saved branch mean").err);
    expect_exit(0, QUICK "checkpoint.save=stranger rng.seed=5");
    expect_contains(expect_exit(0, AVERAGE "saved stranger noise").err, "common ancestor");
}
