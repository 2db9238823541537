/* Rules on linear layers in FP8 and FP4. */
#include "config/rules/conditions.h"

#define DELAYED_KEYS "model.fp8_margin model.fp8_amax_history_len model.fp8_amax_compute_algo"

/* Saved files carry a recipe of delayed or tensorwise, and counts of 0 or 1. */
static bool fp8_keys_unused(pt_settings *s)
{
    return (RECIPE == PT_NO_RECIPE || RECIPE == PT_NVFP4) &&
           (GET("model.fp8_recipe") > PT_TENSORWISE || CHANGED(DELAYED_KEYS " model.fp8_wgrad"));
}

static bool ends_unused(pt_settings *s)
{
    return KEEPS_ENDS ? !RECIPE || AT_START + AT_END == 0 : AT_START > 1 || AT_END > 1;
}

/* clang-format off */
WHEN(two_formats, ON("model.fp8") && ON("model.fp4"))
WHEN(blockwise, ON("model.fp8") && GET("model.fp8_recipe") == PT_BLOCKWISE_RECIPE)
WHEN(over_fp32, RECIPE && GET("precision.weights") == PT_F32)
WHEN(gather_unsharded, FSDP && nothing_to_gather(s))
WHEN(history_unused, (RECIPE == PT_TENSORWISE || RECIPE == PT_MXFP8) && CHANGED(DELAYED_KEYS))
WHEN(none_quantised, RECIPE && KEEPS_ENDS && AT_START + AT_END >= GET("model.num_layers"))

const pt_rule pt_quantised_rules[] = {
    {.id = "one-precision", .kind = PT_REFUSE, .broken = two_formats,
     .keys = QUANTISED_KEYS,
     .message = "both FP8 and FP4 are asked for: {*}",
     .fix = "Set one of them to null."},
    {.id = "fp8-blockwise", .kind = PT_REFUSE, .broken = blockwise,
     .keys = "model.fp8_recipe mixed_precision.fp8_recipe",
     .message = "ptrain does not have FP8's blockwise (subchannel) recipe",
     .fix = "Set fp8_recipe to mxfp8, which also scales blocks, tensorwise or delayed."},
    {.id = "quant-weights", .kind = PT_REFUSE, .broken = over_fp32,
     .keys = QUANTISED_KEYS " mixed_precision.bf16 model.bf16",
     .message = "FP8 and FP4 layers need a 16-bit model, but training is in fp32: {*}",
     .fix = "Turn on bf16 or fp16 in the same section, or name a recipe such as "
            "mixed_precision=bf16_with_fp8_current_scaling_mixed."},
    {.id = "quant-gather", .kind = PT_REFUSE, .broken = gather_without_format,
     .keys = GATHER_KEYS " " QUANTISED_KEYS,
     .message = "weights cannot be gathered in a format that the layers do not use: {*}",
     .fix = "Turn the gather off, or set fp8 for fp8_param_gather and fp4 for fp4_param_gather."},
    {.id = "quant-unused", .kind = PT_WARN, .broken = gather_unsharded,
     .keys = GATHER_KEYS " ddp.data_parallel_sharding_strategy",
     .message = "FSDP's no_shard gathers no weights, so the FP8 or FP4 all-gather has no effect: "
                "{*}",
     .fix = "Set ddp.data_parallel_sharding_strategy=optim_grads_params, or turn the gather off."},
    {.id = "quant-unused", .kind = PT_WARN, .broken = fp8_keys_unused,
     .keys = DELAYED_KEYS " model.fp8_wgrad model.fp8_recipe model.fp8",
     .message = "fp8 is off, so its recipe and the recipe's options have no effect",
     .fix = "Set fp8 to hybrid or e4m3 beside them, or remove them."},
    {.id = "quant-unused", .kind = PT_WARN, .broken = history_unused,
     .keys = DELAYED_KEYS " model.fp8_recipe",
     .message = "the margin and the amax history have no effect on {model.fp8_recipe} scaling",
     .fix = "Set fp8_recipe=delayed, or remove them."},
    {.id = "quant-unused", .kind = PT_WARN, .broken = ends_unused,
     .keys = END_KEYS,
     .message = "first_last_layers_bf16={model.first_last_layers_bf16} has no effect with counts "
                "of {model.num_layers_at_start_in_bf16} and {model.num_layers_at_end_in_bf16}, "
                "fp8={model.fp8} and fp4={model.fp4}",
     .fix = "Turn it on together with fp8 or fp4 and a count above 0, or remove it and its "
            "counts."},
    {.id = "quant-unused", .kind = PT_WARN, .broken = none_quantised,
     .keys = END_KEYS " model.num_layers",
     .message = "the first {model.num_layers_at_start_in_bf16} and last "
                "{model.num_layers_at_end_in_bf16} of {model.num_layers} layers stay in 16 bits, "
                "which leaves none in FP8 or FP4",
     .fix = "Lower the counts, or set first_last_layers_bf16=false."},
    {0},
};
/* clang-format on */
