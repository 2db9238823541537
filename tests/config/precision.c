/* The keys of number formats, of loss scaling, and of FP8 and FP4 linear layers. */
#include "base/count.h"
#include "config/loading.h"

#define FSDP "ddp.use_megatron_fsdp=true "
#define V2 FSDP "ddp.megatron_fsdp_version=2 "
#define DISTOPT "ddp.use_distributed_optimizer=true "
#define BF16 "mixed_precision=bf16_mixed "
#define FP16 "mixed_precision=fp16_mixed "
#define MXFP8 "mixed_precision=bf16_with_mxfp8_mixed "
#define PAO "optimizer.use_precision_aware_optimizer=true "

Test(precision_keys, give_the_types_of_weights_gradients_and_the_wire)
{
    static const struct {
        const char *overrides;
        pt_dtype weights, gradients, wire;
    } cases[] = {
        {V2, PT_F32, PT_F32, PT_F32},
        {"model.bf16=true", PT_BF16, PT_BF16, PT_BF16},
        {"model.bf16=true ddp.grad_reduce_in_fp32=true", PT_BF16, PT_F32, PT_F32},
        {BF16 "ddp.grad_reduce_in_fp32=false", PT_BF16, PT_BF16, PT_BF16},
        {BF16 "ddp.megatron_fsdp_main_grads_dtype=bf16", PT_BF16, PT_F32, PT_F32},
        {BF16 PAO "optimizer.main_grads_dtype=bf16", PT_BF16, PT_F32, PT_F32},
        {BF16 V2, PT_BF16, PT_F32, PT_F32},
        {BF16 V2 "ddp.megatron_fsdp_main_grads_dtype=bf16", PT_BF16, PT_BF16, PT_BF16},
        {BF16 FSDP "ddp.megatron_fsdp_grad_comm_dtype=bf16", PT_BF16, PT_F32, PT_BF16},
        {"model.fp16=true", PT_F16, PT_F16, PT_F16},
        {FP16, PT_F16, PT_F16, PT_F16},
        {"mixed_precision.fp16=true", PT_F16, PT_F32, PT_F32},
        {"mixed_precision.fp16=true " V2 "ddp.megatron_fsdp_grad_comm_dtype=fp16", PT_F16, PT_F32,
         PT_F16},
        {"mixed_precision=fp16_with_mxfp8_mixed", PT_F16, PT_F16, PT_F16},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        pt_precision p = config_of(cases[i].overrides)->precision;
        cr_expect(p.weights == cases[i].weights && p.gradients == cases[i].gradients &&
                      p.wire == cases[i].wire,
                  "%s", cases[i].overrides);
    }
}

Test(precision_keys, give_the_types_of_the_state)
{
    static const struct {
        const char *overrides;
        pt_dtype master, m, v;
    } cases[] = {
        {BF16, PT_F32, PT_F32, PT_F32},
        {PAO, PT_F32, PT_F32, PT_F32},
        {FP16 PAO, PT_F32, PT_F32, PT_F32},
        {BF16 PAO, PT_REMAINDER, PT_F32, PT_F32},
        {BF16 PAO "optimizer.store_param_remainders=false", PT_F32, PT_F32, PT_F32},
        {MXFP8 PAO DISTOPT, PT_F32, PT_F32, PT_F32},
        {MXFP8 PAO DISTOPT "mixed_precision.fp8_param_gather=false", PT_REMAINDER, PT_F32, PT_F32},
        {BF16 PAO "optimizer.main_params_dtype=fp16", PT_F16, PT_F32, PT_F32},
        {V2 BF16 PAO "ddp.megatron_fsdp_main_params_dtype=bf16", PT_BF16, PT_F32, PT_F32},
        {BF16 "ddp.megatron_fsdp_main_params_dtype=bf16", PT_F32, PT_F32, PT_F32},
        {"optimizer.exp_avg_dtype=fp8 optimizer.exp_avg_sq_dtype=bf16", PT_F32, PT_FP8, PT_BF16},
        {PAO "optimizer.optimizer=sgd optimizer.exp_avg_dtype=fp16 optimizer.exp_avg_sq_dtype=fp8",
         PT_F32, PT_F16, PT_F32},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        pt_precision p = config_of(cases[i].overrides)->precision;
        cr_expect(p.master == cases[i].master && p.m == cases[i].m && p.v == cases[i].v, "%s",
                  cases[i].overrides);
    }
}

static const char *scaler_text(pt_scaler_rules r)
{
    return text_of("{%g %g %g %g %d %d %d}", r.initial_scale, r.min_scale, r.growth_factor,
                   r.backoff_factor, (int)r.window, (int)r.hysteresis, r.refills_when_clean);
}

static void expect_scaler(loaded result, pt_scaler_rules want)
{
    expect_contains(scaler_text(accepted(result)->optimizer.scaler), scaler_text(want));
}

Test(scaler_keys, give_no_scale_a_fixed_one_or_a_dynamic_one)
{
    expect_scaler(load(BF16), (pt_scaler_rules){.initial_scale = 1});
    expect_scaler(load(FP16 "mixed_precision.loss_scale=128"),
                  (pt_scaler_rules){.initial_scale = 128});
    expect_scaler(load("model.bf16=true optimizer.loss_scale=4"),
                  (pt_scaler_rules){.initial_scale = 4});
    expect_scaler(load(FP16), (pt_scaler_rules){0x1p32, 1, 2, 0.5, 1000, 2, false});
    expect_scaler(load(FP16 "optimizer.loss_scale_growth_factor=4"),
                  (pt_scaler_rules){0x1p32, 1, 4, 0.5, 1000, 2, false});

    const char *keys = "fp16: true, initial_loss_scale: 64, min_loss_scale: 0.5, hysteresis: 5, "
                       "loss_scale_window: 10.0, loss_scale_growth_factor: 3, "
                       "loss_scale_backoff_factor: 0.25, hysteresis_refill: on_clean_step";
    static const char *const sections[] = {"mixed_precision", "optimizer"};
    for (int i = 0; i < PT_LENGTH(sections); i++)
        expect_scaler(load_yaml(text_of("%s: {%s}", sections[i], keys), "model.fp16=true"),
                      (pt_scaler_rules){64, 0.5, 3, 0.25, 10, 5, true});
}

Test(scaler_keys, impossible_bounds_are_refused_in_both_sections)
{
    enum { N_GUARDED = 4 }; /* Megatron has a guard for the first few. */
    static const char *const cases[] = {
        "min_loss_scale=0",
        "min_loss_scale=1e-46",
        "loss_scale_window=0",
        "hysteresis=0",
        "loss_scale=-1",
        "loss_scale=.inf",
        "initial_loss_scale=0",
        "initial_loss_scale=1e39",
        "hysteresis_refill=never",
        "loss_scale_growth_factor=1",
        "loss_scale_backoff_factor=0",
        "loss_scale_backoff_factor=1",
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        const char *rule = i < N_GUARDED ? "loss-scale" : "bad-value";
        expect_findings(load(text_of(FP16 "mixed_precision.%s", cases[i])), rule, "takes");
        expect_findings(load(text_of("model.fp16=true optimizer.%s", cases[i])), rule, "takes");
    }
}

static const char *quantised_text(pt_quantised_config n)
{
    return text_of("{%d %d %d %d %d %d %d %d %d}", n.recipe, n.hybrid, n.wgrad, n.param_gather,
                   (int)n.margin, (int)n.amax_history_len, n.amax_is_largest,
                   (int)n.n_bf16_at_start, (int)n.n_bf16_at_end);
}

Test(quantised_keys, every_named_recipe_sets_what_bridges_does)
{
    static const struct {
        const char *name;
        pt_quantised_config want;
    } cases[] = {
        {"bf16_mixed", {PT_NO_RECIPE, false, false, false, 0, 0, false, 0, 0}},
        {"bf16_with_fp8_delayed_scaling_mixed",
         {PT_DELAYED, true, true, true, 0, 1024, true, 0, 0}},
        {"fp16_with_fp8_delayed_scaling_mixed",
         {PT_DELAYED, true, true, true, 0, 1024, true, 0, 0}},
        {"bf16_with_fp8_current_scaling_mixed",
         {PT_TENSORWISE, true, true, true, 0, 0, false, 1, 1}},
        {"fp16_with_fp8_current_scaling_mixed",
         {PT_TENSORWISE, true, true, true, 0, 0, false, 1, 1}},
        {"nemotron_h_bf16_with_fp8_current_scaling_mixed",
         {PT_TENSORWISE, true, true, true, 0, 0, false, 2, 2}},
        {"bf16_with_mxfp8_mixed", {PT_MXFP8, false, true, true, 0, 0, false, 0, 0}},
        {"fp16_with_mxfp8_mixed", {PT_MXFP8, false, true, true, 0, 0, false, 0, 0}},
        {"bf16_with_nvfp4_mixed", {PT_NVFP4, false, true, true, 0, 0, false, 0, 0}},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        const char *recipe = text_of("model.num_layers=5 mixed_precision=%s", cases[i].name);
        loaded sharded = load(text_of(DISTOPT "%s", recipe));
        expect_findings(sharded, "", "");
        pt_quantised_config want = cases[i].want;
        expect_contains(quantised_text(accepted(sharded)->quantised), quantised_text(want));
        cr_expect_eq(sharded.config->precision.weights, *cases[i].name == 'f' ? PT_F16 : PT_BF16);
        want.param_gather = false;
        expect_contains(quantised_text(config_of(recipe)->quantised), quantised_text(want));
    }
}

Test(quantised_keys, the_model_section_has_other_defaults)
{
    const pt_config *c = config_of(DISTOPT "model.bf16=true model.fp8=e4m3 model.fp8_margin=3 "
                                           "model.fp8_wgrad=false model.fp8_param=true "
                                           "model.first_last_layers_bf16=true "
                                           "model.num_layers_at_end_in_bf16=9");
    expect_contains(
        quantised_text(c->quantised),
        quantised_text((pt_quantised_config){PT_DELAYED, false, false, true, 3, 1, false, 1, 2}));
    cr_expect_eq(config_of(BF16 "mixed_precision.fp8=e4m3")->quantised.recipe, PT_TENSORWISE);
}

Test(quantised_keys, the_later_of_the_gathers_two_names_wins)
{
    cr_expect(!config_of(DISTOPT MXFP8 "mixed_precision.fp8_param=false")->quantised.param_gather);
    cr_expect(config_of(DISTOPT BF16 "mixed_precision.fp4=e2m1 mixed_precision.fp4_param=false "
                                     "mixed_precision.fp4_param_gather=true")
                  ->quantised.param_gather);
}
