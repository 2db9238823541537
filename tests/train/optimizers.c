/* Every rule, group, sharding and precision: each tensor moves as a reference does. */
#include <glob.h>
#include <jansson.h>
#include <unistd.h>

#include "base/count.h"
#include "optim/newton_schulz.h"
#include "train/harness.h"

static double number_at(const json_t *object, const char *key, int64_t index)
{
    const json_t *number = json_array_get(json_object_get(object, key), index);
    cr_assert_not_null(number, "%s", key);
    return json_number_value(number);
}

/* The worst tensor's error in the length of its change, and in that change along a fixed pattern.
 */
static double movement_error(const run *got, const json_t *moved, const char **worst_name)
{
    double worst = 0;
    for (int t = 0; t < got->plan->model.n_tensors; t++) {
        const pt_tensor *tensor = &got->plan->model.tensors[t];
        if (tensor->role == PT_BALANCING)
            continue;
        int64_t count = pt_tensor_count(tensor);
        double along = 0, wanted = number_at(moved, tensor->name, 0);
        for (int64_t i = 0; i < count; i++)
            along += ((double)got->final[t][i] - got->initial[t][i]) * cos((double)(i * i));
        double error = fabs(distance(got->final[t], got->initial[t], count) - wanted) +
                       fabs(along - number_at(moved, tensor->name, 1));
        if (error != 0 && !(error / wanted <= worst)) {
            worst = isnan(error) ? INFINITY : error / wanted;
            *worst_name = tensor->name;
        }
    }
    return worst;
}

/* `oracle` is as "llama/optimizers/adam.yaml". It runs on `replicas` times the ranks it needs. */
static void expect_oracle(const char *oracle, int replicas, const char *settings)
{
    const char *file = strchr(oracle, '/') + 1;
    cr_assert_eq(chdir(text_of(ORACLES "/train/%.*s", (int)(file - oracle), oracle)), 0);
    json_t *expected = json_load_file(text_of("%.*s.json", (int)strcspn(file, "."), file), 0, NULL);
    int ranks = replicas * (int)json_integer_value(json_object_get(expected, "ranks"));
    const char *what = text_of("%s train.micro_batch_size=%d %s", file, 24 / replicas, settings);
    run got = train(load_config("config.yaml", ranks, what));

    /* PyTorch's own fp32 is 3e-7 and 5e-5 from its float64. */
    for (int64_t i = 0; i < got.plan->config->train.train_iters; i++) {
        const pt_update_result *u = &got.updates[i];
        double error = fabs(u->loss / number_at(expected, "loss", i) - 1) +
                       fabs(u->state.grad_norm / number_at(expected, "grad_norm", i) - 1);
        cr_expect_leq(error, 1e-5, "%s %s: %g", oracle, settings, error);
    }
    const char *name = "";
    double error = movement_error(&got, json_object_get(expected, "moved"), &name);
    cr_expect_leq(error, 2e-4, "%s %s: %s by %g", oracle, settings, name, error);
    json_decref(expected);
}

Test(optimizers, every_rule_and_group_moves_each_tensor_as_pytorch_does)
{
    glob_t oracles;
    cr_assert_eq(chdir(ORACLES "/train"), 0);
    cr_assert_eq(glob("*/optimizers/*.yaml", 0, NULL, &oracles), 0);
    for (size_t i = 0; i < oracles.gl_pathc; i++) {
        expect_oracle(oracles.gl_pathv[i], 1, "");
        expect_oracle(oracles.gl_pathv[i], 3, i % 2 ? DISTOPT : FSDP2);
    }
    globfree(&oracles);
}

/* The worst tensor's change: the error in its length, and one minus its cosine with the
 * reference's. */
typedef struct {
    double amount, direction;
} movement;

static void expect_movement(const run *got, const run *want, movement allowed, const char *what)
{
    movement worst = {0};
    for (int t = 0; t < want->plan->model.n_tensors; t++) {
        double ours = 0, theirs = 0, both = 0;
        for (int64_t i = 0; i < pt_tensor_count(&want->plan->model.tensors[t]); i++) {
            double a = (double)got->final[t][i] - got->initial[t][i];
            double b = (double)want->final[t][i] - want->initial[t][i];
            ours += a * a, theirs += b * b, both += a * b;
        }
        cr_assert(ours > 0 && theirs > 0, "%s: %s", what, want->plan->model.tensors[t].name);
        worst.amount = fmax(worst.amount, fabs(sqrt(ours / theirs) - 1));
        worst.direction = fmax(worst.direction, 1 - both / sqrt(ours * theirs));
    }
    cr_expect(worst.amount <= allowed.amount && worst.direction <= allowed.direction, "%s: %g, %g",
              what, worst.amount, worst.direction);
}

/* The reference is one rank in fp32, which the test above holds to PyTorch. */
static void expect_every_sharding_and_precision(const char *rule)
{
    static const layout shardings[] = {
        {2, ""}, {3, DISTOPT BUCKETS}, {2, FSDP1(optim_grads)}, {4, HFSDP}, {4, TP(2) PP(2) FSDP2},
    };
    static const struct {
        const char *settings;
        movement allowed;
        bool scales_momentum; /* Muon refuses it. */
    } precisions[] = {
        {"", {1e-5, 1e-9}, false},
        {BF16 STATE(bf16, bf16), {0.01, 0.005}, false},
        {BF16 STATE(fp8, fp8) OFFLOAD(0.5) BF16_GRADIENTS FP32_SUMS, {0.03, 0.002}, true},
        {FP16, {0.002, 0.001}, false},
        {FP16 STATE(fp16, fp16) "optimizer.main_params_dtype=fp16", {0.06, 0.005}, true},
        {DELAYED, {0.06, 0.08}, false},
        {MXFP8 STATE(bf16, bf16), {0.06, 0.08}, false},
        {NVFP4, {0.2, 0.4}, false},
    };
    /* Gains start at 0, since SGD moves them by less than fp16 can tell near 1. */
    const char *model = text_of("model.layernorm_zero_centered_gamma=true model.ffn_hidden_size=42 "
                                "model.init_method_std=0.05 "
                                "train.micro_batch_size=2 train.global_batch_size=24 %s",
                                rule);
    run want = train_tiny(1, model);
    for (int p = 0; p < PT_LENGTH(precisions); p++) {
        for (const layout *l = shardings; l < shardings + PT_LENGTH(shardings); l++) {
            if (precisions[p].scales_momentum && strstr(rule, "muon"))
                continue;
            const char *what = text_of("%s %s %s", model, precisions[p].settings, l->settings);
            run got = train_tiny(l->ranks, what);
            expect_movement(&got, &want, precisions[p].allowed, what);
        }
    }
}

Test(optimizers, adam_moves_every_tensor_under_every_sharding_and_precision)
{
    expect_every_sharding_and_precision("optimizer.optimizer=adam");
}

Test(optimizers, sgd_moves_every_tensor_under_every_sharding_and_precision)
{
    expect_every_sharding_and_precision("optimizer.optimizer=sgd optimizer.lr=0.5");
}

Test(optimizers, muon_moves_every_tensor_under_every_sharding_and_precision)
{
    expect_every_sharding_and_precision(EXACT_MUON);
}

Test(optimizers, muon_in_bf16_stays_near_the_exact_iteration_whatever_the_layout)
{
    run want = train_tiny(1, EXACT_MUON "train.train_iters=1");
    run got = train_tiny(3, "optimizer.optimizer=muon train.train_iters=1");
    cr_expect_not(have_same_bits(&got, &want));
    expect_movement(&got, &want, (movement){0.003, 0.001}, "medium");
}

Test(optimizers, muon_sees_whole_matrices_on_every_layout)
{
    const char *dense = EXACT_MUON SPLITTABLE "train.global_batch_size=24";
    const char *sparse = EXACT_MUON SPLITTABLE DEEPSEEK_LIKE "train.global_batch_size=8";
    run want = train_tiny(1, dense);
    for (int i = 0; i < n_layouts + n_splits; i++) {
        layout l = i < n_layouts ? layouts[i] : splits[i - n_layouts];
        run got = train_tiny(l.ranks, text_of("%s %s", dense, l.settings));
        expect_same_training(&got, &want, l.settings);
    }
    want = train_tiny(1, sparse);
    for (const layout *l = expert_splits; l < expert_splits + n_expert_splits; l++) {
        run got = train_tiny(l->ranks, text_of("%s %s", sparse, l->settings));
        expect_same_training(&got, &want, l->settings);
    }
}

Test(optimizers, coupled_decay_enters_the_momentum_of_muon_as_of_adam)
{
    run got =
        train_tiny(3, EXACT_MUON "optimizer.decoupled_weight_decay=false train.train_iters=1");
    const pt_optimizer_config *optimizer = &got.plan->config->optimizer;
    const pt_step_state *state = &got.updates[0].state;
    for (int t = 0; t < got.plan->model.n_tensors; t++) {
        const pt_tensor *tensor = &got.plan->model.tensors[t];
        int64_t count = pt_tensor_count(tensor);
        double kept = tensor->rule == PT_MUON ? optimizer->muon.momentum : optimizer->adam_beta1;
        double decay = tensor->rows > 1 ? 0.1 : 0;
        float *want = PT_NEW(test_arena(), float, count);
        for (int64_t i = 0; i < count; i++)
            want[i] = (float)((1 - kept) * ((double)state->clip_factor * got.gradients[t][i] +
                                            decay * got.initial[t][i]));
        cr_expect_leq(distance(got.momenta[t], want, count), 1e-6 * length_of(want, count), "%s",
                      tensor->name);
    }
}

static void orthogonalise(pt_device *device, const pt_muon_config *muon, pt_matrix x)
{
    void *spare = NULL, *workspace = NULL;
    pt_error err = {{0}};
    assert_ok(device->api->alloc(device, PT_DEVICE_MEMORY, 4 * x.rows * x.cols, &spare, &err), err);
    assert_ok(device->api->alloc(device, PT_DEVICE_MEMORY,
                                 pt_newton_schulz_bytes(muon, x.rows, x.cols), &workspace, &err),
              err);
    pt_newton_schulz(device->main, muon, x, spare, workspace);
}

Test(optimizers, each_set_of_coefficients_gives_pytorchs_iteration_wide_and_tall)
{
    enum { ROWS = 4, COLS = 6, COUNT = ROWS * COLS };
    pt_device *device = NULL;
    pt_error err = {{0}};
    assert_ok(pt_cpu_open(&device, (pt_cpu_options){.threads = 1}, &err), err);
    json_t *oracle = json_load_file(ORACLES "/newton_schulz.json", 0, NULL), *one;
    cr_assert_eq(json_array_size(json_object_get(oracle, "cases")), 12);
    size_t index;
    json_array_foreach (json_object_get(oracle, "cases"), index, one) {
        const char *set =
            text_of(EXACT_MUON "optimizer.muon_coefficient_type=%s optimizer.muon_num_ns_steps=4",
                    json_string_value(json_object_get(one, "coefficient_type")));
        /* The oracle also has counts of steps that the rules refuse. */
        pt_muon_config muon = tiny_config(1, set)->optimizer.muon;
        muon.num_ns_steps = json_integer_value(json_object_get(one, "steps"));
        const char *what = text_of("case %zu, %s", index, set);
        for (int tall = 0; tall < 2; tall++) {
            float got[COUNT], want[COUNT];
            for (int i = 0; i < COUNT; i++) {
                int at = tall ? i % COLS * ROWS + i / COLS : i;
                got[at] = (float)number_at(oracle, "matrix", i);
                want[at] = (float)number_at(one, "result", i);
            }
            orthogonalise(device, &muon,
                          pt_matrix_of(got, PT_F32, tall ? COLS : ROWS, tall ? ROWS : COLS));
            cr_expect_leq(distance(got, want, COUNT), 1e-4 * length_of(want, COUNT), "%s", what);
        }
    }
    json_decref(oracle);
    device->api->close(device);
}

Test(optimizers, offload_changes_no_bit)
{
    static const layout cases[] = {
        {1, ""},
        {3, BF16 DISTOPT BUCKETS},
        {4, BF16 HFSDP STATE(fp8, fp16) NO_OVERLAP},
        {4, TENSORWISE PP(2) FSDP2 "optimizer.optimizer=sgd"},
        {4, FP16 EP(2) DEEPSEEK_LIKE},
    };
    for (const layout *l = cases; l < cases + PT_LENGTH(cases); l++) {
        run want = train_tiny(l->ranks, l->settings);
        for (int all = 0; all < 2; all++) {
            run got = train_tiny(l->ranks,
                                 text_of("%s %s", l->settings, all ? OFFLOAD(1) : OFFLOAD(0.37)));
            cr_expect(got.plan->stages->pool_bytes[PT_OFFLOADED] > 0 && have_same_bits(&got, &want),
                      "%s", l->settings);
        }
    }
}
