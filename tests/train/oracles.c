/* Imported models against the curves that PyTorch trains in float64. */
#include <glob.h>
#include <jansson.h>
#include <stdlib.h>
#include <unistd.h>

#include "train/harness.h"

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Compared as sorted lists, which needs no second table of names. */
static void expect_gradient_norms(const run *got, json_t *norms, const char *what)
{
    double *ours = NULL, *theirs = NULL;
    int n_ours = 0, n_theirs = 0;
    const pt_model *model = &got->plan->model;
    bool is_gpt2 = strcmp(got->plan->config->model.family, "gpt2") == 0;
    for (int t = 0; t < model->n_tensors; t++) {
        const pt_tensor *tensor = &model->tensors[t];
        if (tensor->role == PT_BALANCING)
            continue; /* It has no gradient. */
        bool stored_fused = is_gpt2 || tensor->n_experts;
        const float *part = got->gradients[t];
        for (int s = 0; s < (stored_fused ? 1 : tensor->n_segments); s++) {
            int64_t count = stored_fused ? pt_tensor_count(tensor) : tensor->segments[s];
            *PT_PUSH(test_arena(), ours, n_ours) = length_of(part, count);
            part += count;
        }
    }
    const char *name;
    json_t *norm;
    json_object_foreach (norms, name, norm)
        *PT_PUSH(test_arena(), theirs, n_theirs) = json_number_value(norm);

    cr_assert(ours && theirs && n_ours == n_theirs, "%s", what);
    qsort(ours, n_ours, sizeof *ours, by_value);
    qsort(theirs, n_theirs, sizeof *theirs, by_value);
    for (int i = 0; i < n_ours; i++)
        cr_expect_leq(fabs(ours[i] / theirs[i] - 1), 1e-5, "%s: %g, not %g", what, ours[i],
                      theirs[i]);
}

static void expect_point(const json_t *expected, const char *key, int update, double got,
                         const char *what)
{
    double want = json_number_value(json_array_get(json_object_get(expected, key), update));
    cr_expect_leq(fabs(got / want - 1), 1e-5, "%s: %s %d is %g, not %g", what, key, update, got,
                  want);
}

static void expect_every_oracle_matches(int ranks, const char *settings)
{
    glob_t folders;
    cr_assert_eq(glob(ORACLES "/train/*/", 0, NULL, &folders), 0);
    for (size_t i = 0; i < folders.gl_pathc; i++) {
        const char *folder = folders.gl_pathv[i];
        cr_assert_eq(chdir(folder), 0);
        json_t *expected = json_load_file("expected.json", 0, NULL);
        run got = train(load_config("config.yaml", ranks, settings));
        expect_gradient_norms(&got, json_object_get(expected, "first_grad_norms"), folder);
        for (int update = 0; update < got.plan->config->train.train_iters; update++) {
            const pt_update_result *result = &got.updates[update];
            expect_point(expected, "loss", update, result->loss, folder);
            expect_point(expected, "grad_norm", update, result->state.grad_norm, folder);
            expect_point(expected, "lr", update, result->state.rates.lr, folder);
        }
        json_decref(expected);
    }
    globfree(&folders);
}

Test(oracles, one_rank_trains_as_pytorch_does)
{
    expect_every_oracle_matches(1, "train.micro_batch_size=24");
}

Test(oracles, hybrid_fsdp_with_accumulation_trains_as_pytorch_does)
{
    expect_every_oracle_matches(6, HFSDP NO_OVERLAP "train.micro_batch_size=2");
}
