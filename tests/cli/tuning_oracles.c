/* Fine-tuning against the curves that PyTorch trains in float64. */
#include <math.h>

#include "base/count.h"
#include "cli/ptrain.h"

static void expect_curve(const json_t *expected, const char *field, double tolerance,
                         const char *what)
{
    const json_t *want = json_object_get(expected, field);
    column got = metric(field);
    cr_assert(got.count == 12 && json_array_size(want) == 12, "%s: %s", what, field);
    for (int i = 0; i < got.count; i++)
        cr_expect_leq(fabs(got.values[i] / json_number_value(json_array_get(want, i)) - 1),
                      tolerance, "%s: %s of update %d is %.9g", what, field, i + 1, got.values[i]);
}

static void expect_oracle(const char *name, double tolerance)
{
    static const layout tried[] = {
        {1, ""},
        {5, FSDP2 "train.micro_batch_size=4"},
        {8, TP(2) SP CP(2) PP(2) VPP(2) DISTOPT RECOMPUTE(uniform, 1)},
    };
    const char *folder = text_of(ORACLES "/tuning/%s", name);
    json_t *expected = json_load_file(text_of("%s/expected.json", folder), 0, NULL);
    for (int i = 0; i < PT_LENGTH(tried); i++) {
        expect_exit(0, text_of("cd %s && " PTRAIN " run config.yaml --device cpu --threads 1 "
                               "--ranks %d logger.metrics_path=%s %s",
                               folder, tried[i].ranks, scratch_path("metrics.jsonl"),
                               tried[i].settings));
        expect_curve(expected, "loss", tolerance, tried[i].settings);
        expect_curve(expected, "grad_norm", tolerance, tried[i].settings);
        expect_curve(expected, "lr", tolerance, tried[i].settings);
    }
    json_decref(expected);
}

Test(tuning_oracles, conversations_train_as_in_pytorch)
{
    expect_oracle("chat", 1e-5);
}

Test(tuning_oracles, completions_train_as_in_pytorch)
{
    expect_oracle("completion", 1e-5);
}

Test(tuning_oracles, an_adapter_trains_as_in_peft)
{
    expect_oracle("lora", 1e-5);
}

/* DPO subtracts long sums, so that PyTorch's own fp32 is 1.4e-6 from its float64. */
Test(tuning_oracles, pairs_train_as_in_pytorch)
{
    expect_oracle("dpo", 3e-5);
}
