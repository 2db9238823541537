/* Recurrent layers, gated attention and latent experts: their initial weights and updates, and the
 * splits and precisions that the oracles and the drawn layouts do not reach. */
#include "base/count.h"
#include "train/harness.h"

#define EVERY_KIND                                                                                 \
    PATTERN("MG*E")                                                                                \
    MAMBA_SIZES DELTA_NET_SIZES EXPERTS                                                            \
        "model.moe_latent_size=7 "                                                                 \
        "model.attention_output_gate=true model.ffn_hidden_size=42 train.global_batch_size=4 "

static int row_of(const run *got, const char *name)
{
    for (int t = 0; t < got->plan->model.n_tensors; t++)
        if (strcmp(got->plan->model.tensors[t].name, text_of("decoder.layers.%s", name)) == 0)
            return t;
    cr_assert_fail("no tensor is called %s", name);
    return 0;
}

static double itself(double x)
{
    return x;
}

static double log_softplus(double x)
{
    return log(log1p(exp(x)));
}

Test(recurrent, initial_weights_have_megatrons_distributions)
{
    const struct {
        const char *name;
        double (*uniform)(double); /* Turns an element into a uniform draw. */
        double least, most;
    } cases[] = {
        {"0.mixer.A_log", exp, 1, 16},
        {"0.mixer.dt_bias", log_softplus, log(0.001), log(0.1)},
        {"0.mixer.D", itself, 1, 1},
        {"0.mixer.norm.weight", itself, 1, 1},
        {"0.mixer.conv1d.weight", itself, -0.5, 0.5},
        {"0.mixer.conv1d.bias", itself, -0.5, 0.5},
        {"1.self_attention.A_log", exp, 1, 16},
        {"1.self_attention.dt_bias", itself, 1, 1},
        {"1.self_attention.out_norm.weight", itself, 1, 1},
    };
    run got =
        train_tiny(1, EVERY_KIND "model.mamba_num_heads=512 model.linear_num_value_heads=512 "
                                 "model.layernorm_zero_centered_gamma=true train.train_iters=1");
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        int row = row_of(&got, cases[i].name);
        int64_t count = pt_tensor_count(&got.plan->model.tensors[row]);
        double least = INFINITY, most = -INFINITY, mean = 0, range = cases[i].most - cases[i].least;
        for (int64_t k = 0; k < count; k++) {
            double value = cases[i].uniform(got.initial[row][k]);
            least = fmin(least, value);
            most = fmax(most, value);
            mean += value / (double)count;
        }
        double slack = 0.05 * range + 1e-6;
        cr_expect_float_eq(least, cases[i].least, slack, "%s", cases[i].name);
        cr_expect_float_eq(most, cases[i].most, slack, "%s", cases[i].name);
        cr_expect_float_eq(mean, cases[i].least + range / 2, slack, "%s", cases[i].name);
    }
}

Test(recurrent, only_projections_go_to_muon_and_only_they_and_the_taps_decay)
{
    run got = train_tiny(1, EVERY_KIND EXACT_MUON "train.train_iters=1");
    for (int t = row_of(&got, "0.input_layernorm.weight");
         t < row_of(&got, "2.input_layernorm.weight"); t++) {
        const pt_tensor *tensor = &got.plan->model.tensors[t];
        bool projects = strstr(tensor->name, "_proj."),
             convolves = strstr(tensor->name, "conv1d.weight");
        cr_expect_eq(tensor->rule, projects ? PT_MUON : PT_ADAM, "%s", tensor->name);
        cr_expect_eq(tensor->decay_mult, projects || convolves, "%s", tensor->name);
    }
}

/* Chunks of the scan, pieces of context ranks and documents all end at different tokens. */
Test(recurrent, long_sequences_of_documents_train_alike_on_every_split)
{
    static const char model[] = EVERY_KIND RESETS
        "model.linear_log_uniform_dt=true "
        "model.init_method_std=0.1 "
        "dataset.eod_id=46 model.seq_length=168 train.micro_batch_size=2 train.train_iters=2 ";
    static const layout cases[] = {
        {4, CP(4)},
        {4, TP(2) SP CP(2) RECOMPUTE(uniform, 1)},
        {4, CP(2) PP(2) BLOCK_GRAPHS
         "model.cuda_graph_modules=[mamba,attn] model.cuda_graph_warmup_steps=0"},
    };
    run want = train_tiny(1, model);
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        run got = train_tiny(cases[i].ranks, text_of("%s %s", model, cases[i].settings));
        expect_same_training(&got, &want, cases[i].settings);
    }
}

Test(recurrent, low_precisions_follow_fp32)
{
    static const struct {
        const char *settings;
        double tolerance;
    } cases[] = {{BF16, 0.02}, {FP16, 0.005}, {TENSORWISE, 0.1}, {MXFP8, 0.1}};
    run want = train_tiny(1, EVERY_KIND "model.init_method_std=0.05 model.seq_length=12");
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        run got = train_tiny(2, text_of(EVERY_KIND TP(2) SP DISTOPT
                                        "model.init_method_std=0.05 model.seq_length=12 %s",
                                        cases[i].settings));
        cr_expect_leq(curve_distance(&got, &want), cases[i].tolerance, "%s", cases[i].settings);
    }
}
