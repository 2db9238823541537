/* Masked objectives, against gradients that are taken one unmasked sample at a time.
 *
 * A sample of n letters and then only end-of-document tokens has, by causality, the gradient of a
 * sequence of length n with no mask. */
#include "base/count.h"
#include "train/harness.h"

enum { LENGTH = 8, N_SAMPLES = 4 };
#define END '.'
#define ONE_UPDATE " train.train_iters=1 dataset.shuffle=false model.ffn_hidden_size=42 "

static const char *data_setting(const char *text)
{
    return text_of("dataset.data_path=%s", write_text("text.txt", text));
}

static const char *text_with(const int n_targets[N_SAMPLES])
{
    char *text = PT_NEW(test_arena(), char, N_SAMPLES *LENGTH + 2);
    memset(text, END, N_SAMPLES * LENGTH + 1);
    for (ptrdiff_t sample = 0; sample < N_SAMPLES; sample++)
        for (int i = 0; i < n_targets[sample]; i++)
            text[sample * LENGTH + i] = (char)('a' + (7 * sample + 3 * (ptrdiff_t)i) % 26);
    return text;
}

/* The sum of the samples' mean gradients by `weights`, and the mean loss of all targets. */
static run weighted_sum(const int n_targets[N_SAMPLES], const double weights[N_SAMPLES])
{
    const char *text = text_with(n_targets);
    run sum = {0};
    double loss = 0, count = 0;
    for (ptrdiff_t sample = 0; sample < N_SAMPLES; sample++) {
        int n = n_targets[sample];
        if (!n)
            continue;
        const char *data = data_setting(text_of("%.*s", n + 1, text + sample * LENGTH));
        run one = train_tiny(
            1, text_of(ONE_UPDATE "train.global_batch_size=1 model.seq_length=%d %s", n, data));
        for (int t = 0; t < one.plan->model.n_tensors; t++)
            for (int64_t i = 0; i < pt_tensor_count(&one.plan->model.tensors[t]); i++)
                one.gradients[t][i] = (float)(weights[sample] * one.gradients[t][i] +
                                              (sum.plan ? sum.gradients[t][i] : 0));
        loss += n * one.updates->loss;
        count += n;
        sum = one;
    }
    sum.updates->loss = loss / count;
    return sum;
}

static double norm_of(const run *r)
{
    double squares = 0;
    for (int t = 0; t < r->plan->model.n_tensors; t++)
        squares += pow(length_of(r->gradients[t], pt_tensor_count(&r->plan->model.tensors[t])), 2);
    return sqrt(squares);
}

static run train_masked(layout l, const int n_targets[N_SAMPLES], const char *settings)
{
    return train_tiny(
        l.ranks,
        text_of(ONE_UPDATE "model.seq_length=%d train.global_batch_size=%d "
                           "dataset.eod_mask_loss=true dataset.eod_id=%d "
                           "optimizer.optimizer=sgd optimizer.lr=1 optimizer.clip_grad=0 "
                           "optimizer.weight_decay=0 %s %s %s",
                LENGTH, N_SAMPLES, END, data_setting(text_with(n_targets)), l.settings, settings));
}

static void expect_objective(const int n_targets[N_SAMPLES], const double weights[N_SAMPLES],
                             const char *settings)
{
    static const layout meshes[] = {
        {1, ""}, {2, FSDP2}, {4, CP(2) HSDP NO_OVERLAP}, {4, CP(4) DISTOPT}, {4, TP(2) SP PP(2)}};
    run want = weighted_sum(n_targets, weights);
    for (int i = 0; i < PT_LENGTH(meshes); i++) {
        run got = train_masked(meshes[i], n_targets, settings);
        const char *what = text_of("%s %s", meshes[i].settings, settings);
        cr_expect_leq(fabs(got.updates->loss / want.updates->loss - 1), 1e-6, "%s", what);
        cr_expect_leq(fabs(got.updates->state.grad_norm / norm_of(&want) - 1), 1e-5, "%s", what);
        /* Plain SGD at a rate of 1 moves by the gradient that the update really used. */
        for (int t = 0; t < got.plan->model.n_tensors; t++)
            for (int64_t e = 0; e < pt_tensor_count(&got.plan->model.tensors[t]); e++)
                got.gradients[t][e] = got.initial[t][e] - got.final[t][e];
        cr_expect_leq(gradient_distance(&got, &want), 1e-5, "%s", what);
    }
}

/* One sample has no target, and in the others some context ranks hold none. */
static const int unequal[N_SAMPLES] = {7, 2, 0, 3};

Test(losses, on_request_each_microbatch_weighs_the_same)
{
#define MEAN_OF_MEANS "model.calculate_per_token_loss=false "
    expect_objective(unequal, (double[]){0.25, 0.25, 0, 0.25}, MEAN_OF_MEANS);
    expect_objective(unequal, (double[]){7 / 18.0, 2 / 18.0, 0, 0.5},
                     MEAN_OF_MEANS "train.micro_batch_size=2");
}

Test(losses, by_default_each_target_weighs_the_same)
{
    const double weights[] = {7 / 12.0, 2 / 12.0, 0, 3 / 12.0};
    expect_objective(unequal, weights, "");
    expect_objective(unequal, weights, "train.micro_batch_size=2");
}

Test(losses, each_microbatch_counts_when_it_alone_has_targets)
{
    for (int sample = 0; sample < N_SAMPLES; sample++) {
        int n_targets[N_SAMPLES] = {0};
        double weights[N_SAMPLES] = {0};
        n_targets[sample] = 5;
        weights[sample] = 1;
        expect_objective(n_targets, weights, "model.calculate_per_token_loss=true");
    }
}

Test(losses, targets_that_are_padding_are_left_out)
{
    const char *settings = ONE_UPDATE "train.global_batch_size=1 ";
    run want = train_tiny(1, text_of("%s model.seq_length=3 %s", settings, data_setting("abcd")));
    static const layout meshes[] = {{1, ""}, {2, CP(2)}, {4, TP(2) SP PP(2)}};
    for (int i = 0; i < PT_LENGTH(meshes); i++) {
        run got = train_tiny(meshes[i].ranks,
                             text_of("%s model.seq_length=8 dataset.pad_id=%d %s %s", settings, '_',
                                     data_setting("abcd_____"), meshes[i].settings));
        cr_expect_leq(fabs(got.updates->loss / want.updates->loss - 1), 1e-6);
        cr_expect_leq(fabs(got.updates->state.grad_norm / want.updates->state.grad_norm - 1), 1e-5);
    }
}

Test(losses, a_batch_without_targets_has_no_loss_and_no_gradient)
{
    run got = train_masked((layout){2, PP(2)}, (int[N_SAMPLES]){0},
                           "model.calculate_per_token_loss=true");
    cr_expect(got.updates->loss == 0 && got.updates->state.grad_norm == 0);
    cr_expect_not(got.updates->state.skipped);
}
