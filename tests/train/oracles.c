/* Imported models against the curves that PyTorch trains in float64. */
#include <glob.h>
#include <jansson.h>
#include <unistd.h>

#include "checkpoint/foreign/hf_names.h"
#include "families/registry.h"
#include "train/harness.h"

/* Compares one stored tensor's gradient, and takes its name out of `norms`. */
static void expect_norm(json_t *norms, pt_hf_part part, const float *gradient, const char *what)
{
    const json_t *norm = json_object_get(norms, part.name);
    cr_assert(norm, "%s has no gradient of %s", what, part.name);
    double got = length_of(gradient, part.count), want = json_number_value(norm);
    cr_expect_leq(fabs(got / want - 1), 1e-5, "%s: %s is %g, not %g", what, part.name, got, want);
    json_object_del(norms, part.name);
}

/* The oracles have the names of transformers 5, which stacks a layer's experts in one tensor. */
static void expect_gradient_norms(const run *got, json_t *by_stored_name, const char *what)
{
    json_t *norms = json_object(), *norm;
    const char *name;
    json_object_foreach (by_stored_name, name, norm)
        json_object_set(norms, pt_hf_names_bare(test_arena(), name), norm);

    const pt_model *model = &got->plan->model;
    const pt_family *family = pt_family_find(got->plan->config->model.family);
    for (int t = 0; t < model->n_tensors; t++) {
        const pt_tensor *tensor = &model->tensors[t];
        if (tensor->role != PT_TRAINED)
            continue;
        pt_hf_part parts[PT_MAX_SEGMENTS] = {
            pt_hf_names_fused_experts(test_arena(), family, tensor)};
        int n_parts = parts->name ? 1 : pt_hf_names_parts(parts, test_arena(), family, tensor, 0);
        cr_assert_gt(n_parts, 0, "%s has no name for %s", what, tensor->name);
        const float *gradient = got->gradients[t];
        for (int i = 0; i < n_parts; gradient += parts[i++].count)
            expect_norm(norms, parts[i], gradient, what);
    }
    json_object_foreach (norms, name, norm)
        cr_expect_fail("%s: we have no gradient of %s", what, name);
    json_decref(norms);
}

static void expect_point(const json_t *expected, const char *key, int update, double got,
                         const char *what)
{
    double want = json_number_value(json_array_get(json_object_get(expected, key), update));
    cr_expect_leq(fabs(got / want - 1), 1e-5, "%s: %s %d is %g, not %g", what, key, update, got,
                  want);
}

static void expect_every_oracle_matches(const char *pattern, int ranks, const char *settings)
{
    glob_t folders;
    cr_assert_eq(glob(pattern, 0, NULL, &folders), 0);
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
    expect_every_oracle_matches(ORACLES "/train/*/", 1, "train.micro_batch_size=24");
}

Test(oracles, hybrid_fsdp_with_accumulation_trains_as_pytorch_does)
{
    expect_every_oracle_matches(ORACLES "/train/*/", 6,
                                HFSDP NO_OVERLAP "train.micro_batch_size=2");
}

Test(oracles, newer_families_and_quantised_releases_train_as_pytorch_does)
{
    expect_every_oracle_matches(ORACLES "/families/*/", 1, "train.micro_batch_size=24");
}
