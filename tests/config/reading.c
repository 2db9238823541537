/* YAML as people write and save it: spellings, merging, references, and damaged files. */
#include <stdlib.h>

#include "base/count.h"
#include "config/bridge/keys.h"
#include "config/loading.h"
#include "config/schema/schema.h"

Test(reading, every_spelling_of_a_value_means_the_same)
{
    static const char *const pairs[][2] = {
        {"optimizer.lr=1e-4", "optimizer.lr=0.0001"},
        {"optimizer.lr='1.0E-4'", "optimizer.lr=0.0001"},
        {"train.train_iters=1e5", "train.train_iters=100000"},
        {"train.train_iters=1_000", "train.train_iters=1000"},
        {"+rng.seed=\"7\"", "rng.seed=7"},
        {"++rng.seed=7.0", "rng.seed=7"},
        {"model.qk_layernorm=True", "model.qk_layernorm=true"},
        {"model.qk_layernorm=yes", "model.qk_layernorm=true"},
        {"dataset.shuffle=no", "dataset.shuffle=false"},
        {"model.normalization=rmsnorm", "model.normalization=RMSNorm"},
        {"model.activation_func=torch.nn.functional.silu", "model.activation_func=silu"},
        {"scheduler.lr_decay_style=wsd", "scheduler.lr_decay_style=WSD"},
        {"model.bf16=on model.params_dtype=torch.bfloat16", "model.bf16=true"},
        {"model.bf16=on model.params_dtype=bfloat16", "model.bf16=true"},
        {"model.fp16=on model.params_dtype=torch.half", "model.fp16=true"},
        {"optimizer.exp_avg_dtype=torch.uint8", "optimizer.exp_avg_dtype=fp8"},
        {"optimizer.exp_avg_dtype=torch.float8_e4m3fn", "optimizer.exp_avg_dtype=FP8"},
        {"optimizer.exp_avg_sq_dtype=Torch.Float16", "optimizer.exp_avg_sq_dtype=fp16"},
        {"optimizer.optimizer=dist-muon", "optimizer.optimizer=Muon"},
        {"optimizer.grad_norm_skip_threshold=.inf", ""},
        {"optimizer.param_groups=[]", ""},
        {"model.fp8=false model.fp4=null optimizer.loss_scale=0", ""},
        {"optimizer.clip_grad=.inf", "optimizer.clip_grad=0"},
        {"optimizer.clip_grad=-1", "optimizer.clip_grad=0"},
        {"dataset.split=[9,1]", "dataset.split=90,10,0"},
        {"dataset.split=1", ""},
        {"dataset.data_path=[0.5,a]", "dataset.data_path=a"},
        {"dataset.sequence_length=4", "dataset.seq_length=4"},
        {"model.hybrid_override_pattern=**", "model.hybrid_layer_pattern='**'"},
        {"rng.seed=5 rng.seed=~", ""},
    };
    for (int i = 0; i < PT_LENGTH(pairs); i++)
        expect_same(load(pairs[i][0]), pairs[i][1]);
    expect_same(load_yaml("dataset: {data_path: 1.0 a, split: '9, 1, 0'}", ""),
                "dataset.data_path=a dataset.split=9,1");
}

Test(reading, a_value_of_the_wrong_kind_is_refused_with_what_it_takes)
{
    static const char *const cases[][2] = {
        {"rng.seed=010", "octal"},
        {"rng.seed=1.5", "whole number"},
        {"rng.seed=0", "[1, "},
        {"rng.seed=no", "is no,"},
        {"rng.seed=''", "is \"\""},
        {"rng.seed=1,000", "1,000"},
        {"rng.seed=99999999999999999999", "9e15"},
        {"optimizer.lr=.nan", "a number"},
        {"optimizer.lr=1e999", "a number"},
        {"optimizer.lr=[1]", "is [1]"},
        {"optimizer.lr.peak=1", "optimizer.lr is {peak: 1}"},
        {"dataset.shuffle=maybe", "true or false"},
        {"optimizer.optimizer=lion", "one of adam, sgd, muon, dist_muon"},
        {"dataset.split=1,1,1,1", "up to 3"},
        {"dataset.split=1,-1", "up to 3"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_findings(load(cases[i][0]), "bad-value", cases[i][1]);
    cr_expect_eq(config_of("optimizer.lr=1e30")->optimizer.lr, 1e30);
}

Test(reading, mappings_merge_lists_replace_and_null_unsets)
{
    const char *yaml = "model: {hidden_size: 32}\ndataset: {split: [1, 1, 2]}\nrng: {seed: 5}";
    const pt_config *config = accepted(load_yaml(yaml, "dataset.split=[3,1] rng=null"));
    cr_expect(config->model.hidden_size == 32 && config->model.num_layers == 2);
    cr_expect(config->dataset.split[PT_TRAIN] == 0.75 && config->dataset.split[PT_TEST] == 0);
    cr_expect_eq(config->rng.seed, 1234);
    expect_findings(load_yaml("optimizer:\n  lr:\n", ""), "empty-value missing-key",
                    "user.yaml:2: error: optimizer.lr is not set");
    expect_same(load_yaml("---\nmodel:\ntrain: {}\nlogger:\n...\n---\n", ""), "");
    expect_same(load_yaml("# nothing\n", ""), "");
    expect_same(load_yaml("rng.seed: 3\n", ""), "rng.seed=3");
}

Test(reading, a_recipe_expands_before_merging_and_replaces_an_earlier_one)
{
    setenv("TEST_RECIPE", "bf16_mixed", 1);
    const pt_config *config = accepted(load_yaml("mixed_precision: ${oc.env:TEST_RECIPE}",
                                                 "mixed_precision.grad_reduce_in_fp32=false"));
    cr_expect(config->precision.weights == PT_BF16 && config->precision.gradients == PT_BF16);
    expect_same(load("mixed_precision=bf16_with_mxfp8_mixed mixed_precision=bf16_mixed"),
                "mixed_precision.bf16=true");
    expect_findings(load_yaml("\nmixed_precision: bf16_with_fp8_subchannel_scaling_mixed", ""),
                    "fp8-blockwise", "user.yaml:2: error: ");
}

Test(reading, references_see_the_final_values)
{
    setenv("TEST_FOLDER", "runs/${kept}", 1);
    const char *yaml = "logger: {metrics_path: '${oc.env:TEST_FOLDER}/${rng.seed}.jsonl'}\n"
                       "rng: {seed: '${model.hidden_size}'}\n"
                       "dataset: {split: ['${train.train_iters}', 6]}\n"
                       "optimizer: {adam_beta2: '${optimizer.adam_beta1}'}";
    const pt_config *config = accepted(load_yaml(yaml, "model.hidden_size=24"));
    cr_expect_str_eq(config->logger.metrics_path, "runs/${kept}/24.jsonl");
    cr_expect(config->dataset.split[PT_TRAIN] == 0.25 && config->optimizer.adam_beta2 == 0.9);
}

Test(reading, a_reference_that_cannot_resolve_is_refused_once)
{
    static const char *const cases[][2] = {
        {"rng.seed=${oc.env:TEST_NEVER_SET}", "is not set"},
        {"rng.seed=${oc.env:HOME,1}", "not supported"},
        {"rng.seed=${eval:1+1}", "not supported"},
        {"rng.seed=${model}", "no key"},
        {"rng.seed=${rng.seed", "no }"},
        {"rng.seed=${optimizer.lr} optimizer.lr=${rng.seed}", "back to itself"},
        {"dataset.split=['${dataset.split}']", "back to itself"},
        {"dataset.split=[1] logger.metrics_path=a${dataset.split}", "a list"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_findings(load(cases[i][0]), "interpolation", cases[i][1]);
    expect_findings(load(text_of("model.timers.a=%s model.timers.b=%s", repeated("x", 100),
                                 repeated("${model.timers.a}", 100))),
                    "interpolation", "grows beyond");
}

Test(reading, anchors_and_merge_keys_expand)
{
    const char *yaml = "comm_overlap: &shared {bucket_size: &n 9, overlap_grad_reduce: true}\n"
                       "ddp: {<<: [*shared, {bucket_size: 1, check_for_nan_in_grad: true}]}\n"
                       "rng: {<<: {seed: 2}, seed: *n}";
    loaded result = load_yaml(yaml, "");
    expect_findings(result, "", "");
    expect_same(result, "ddp.bucket_size=9 ddp.overlap_grad_reduce=true rng.seed=9 "
                        "ddp.check_for_nan_in_grad=true");
}

Test(reading, a_damaged_file_gets_one_finding_with_its_line)
{
    const char *bomb = "a: &a [x, x, x, x, x, x, x, x, x]\n", *many = "";
    for (int name = 'b'; name < 'm'; name++)
        bomb =
            text_of("%s%c: &%c [%s]\n", bomb, name, name, repeated(text_of("*%c, ", name - 1), 9));
    for (int i = 0; i < 2100; i++)
        many = text_of("%sk%d: 1\n", many, i);
    const char *const cases[][2] = {
        {"model:\n\thidden_size: 3\n", "user.yaml:2: error: not valid YAML"},
        {"model:\n  hybrid_layer_pattern: *-*-\n", "quote"},
        {"rng:\n  seed: 1\n# caf\xe9 noir\n", "user.yaml:3: "},
        {"rng:\n  seed: 1\n  seed: 2\n", ":3: error: rng.seed is also written on line 2"},
        {"rng.seed: 2\nrng:\n  seed: 1\n", ":1: error: rng.seed is also written on line 3"},
        {"rng: {seed: 1}\n---\nrng: {seed: 2}\n", ":3: error: a second"},
        {"- a\n- b\n", "not a mapping"},
        {"rng: &a {seed: *a}", "*a"},
        {"rng: {<<: 3}", "merge key"},
        {"rng: !!python/object:x {}", "tag"},
        {"rng: {seed: \"1\\0\"}", "NUL"},
        {"? [a]\n: 1", "short name"},
        {text_of("a: %s", repeated("[", 100000)), "deep"},
        {bomb, "counting aliases"},
        {many, "over 2048 keys"},
        {repeated("#", 1100000), "too large"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_findings(load_yaml(cases[i][0], ""), "yaml", cases[i][1]);
    expect_findings(load_yaml("rng: {seed: 1, seed: 2}\nrng:\n", "optimizer.min_lr=1"),
                    "yaml yaml lr-order", "");
    expect_findings(load_with((pt_config_request){0}, "absent.yaml", ""), "yaml", "No such file");
    expect_findings(load_with((pt_config_request){0}, ".", ""), "yaml", "directory");
    expect_findings(load("=3"), "yaml", "sets no key");
}

Test(keys, an_unknown_key_gets_the_nearest)
{
    static const char *const cases[][2] = {
        {"model.num_layer=2", "model.num_layers?"},
        {"train.lr=1", "optimizer.lr?"},
        {"seed=1", "rng.seed?"},
        {"datset.seq_length=8", "dataset.seq_length?"},
        {"ddp.use_megatron_fdsp=true", "ddp.use_megatron_fsdp?"},
        {"model.moe_router_top_k=2", "model.moe_router_topk?"},
        {"model.mixed_precision=bf16_mixed", "mixed_precision, outside"},
        {"ddp.inner=optim", "not a known key"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_findings(load(cases[i][0]), "unknown-key", cases[i][1]);
}

Test(keys, a_far_key_gets_no_suggestion)
{
    static const char *const cases[] = {"peft.q=8", "model.banana=1", "train.xyz=1", "logger.to=1"};
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        loaded result = load(cases[i]);
        expect_findings(result, "unknown-key", "`ptrain keys`");
        cr_expect_null(strstr(result.printed, "Did you mean"), "%s", result.printed);
    }
    expect_findings(load("optimizer.beta1=0.9"), "unknown-key", "optimizer.adam_beta1?");
}

Test(keys, a_refused_or_ignored_key_names_the_way_round)
{
    expect_findings(load("dist.use_torch_fsdp2=true"), "unsupported", "ddp.use_megatron_fsdp=true");
    expect_findings(load("mixed_precision.fp8_recipe_attrs=x"), "unsupported", "docs/precision.md");
    expect_findings(load("logger.wandb_project=a logger.mlflow_experiment=b"), "ignored",
                    "ignored. docs/monitoring.md");
}

Test(keys, each_has_one_class_and_is_treated_by_it)
{
    int count;
    const pt_known_key *keys = pt_schema_known_keys(test_arena(), &count);
    const char *harmless = "", *harmful = "";
    int n_unsupported = 0;
    for (int i = 0; i < count; i++) {
        for (int k = 0; k < i; k++)
            cr_assert(strcmp(keys[i].name, keys[k].name) != 0, "%s is listed twice", keys[i].name);
        if (keys[i].class == PT_HONOURED)
            continue;
        bool inert = keys[i].class != PT_UNSUPPORTED;
        const char *neutral = keys[i].neutral ? keys[i].neutral : "false";
        harmless = text_of("%s %s=%s", harmless, keys[i].name, neutral);
        harmful = inert ? harmful : text_of("%s %s=77", harmful, keys[i].name);
        n_unsupported += !inert;
    }
    expect_same(load(harmless), "");
    expect_same(load("model.apply_rope_fusion=true"), "");
    /* One finding, offload-layers, covers model.cpu_offloading and its count of layers. */
    loaded refused = load(harmful);
    cr_expect_eq(pt_findings_count(&refused.findings, PT_ERROR), n_unsupported - 1);
    expect_findings(load("dataset.add_extra_token_to_sequence=false"), "unsupported", "=true");
}

Test(keys, zero_is_not_neutral_where_megatron_acts_on_it)
{
    expect_findings(load("model.activation_func_clamp_value=0"), "glu", "null");
    expect_findings(load("tokenizer.null_tokenizer_eod_id=0"), "unsupported", "eod_id=null");
}
