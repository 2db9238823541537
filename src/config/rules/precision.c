/* Rules on the formats of weights, gradients and state, and on loss scaling. */
#include "config/rules/conditions.h"

#define WEIGHTS GET("precision.weights")
#define DYNAMIC_SCALE ON("optimizer.scaler.window")
#define HALF_KEYS                                                                                  \
    "mixed_precision.fp16 mixed_precision.bf16 model.fp16 model.bf16 optimizer.fp16 "              \
    "optimizer.bf16"
#define FSDP_MASTER_KEY "ddp.megatron_fsdp_main_params_dtype"
#define SCALER_KEYS(section)                                                                       \
    section ".initial_loss_scale " section ".min_loss_scale " section                              \
            ".loss_scale_window " section ".hysteresis " section                                   \
            ".loss_scale_growth_factor " section ".loss_scale_backoff_factor " section             \
            ".hysteresis_refill"

static bool two_precisions(pt_settings *s)
{
    bool bf16 = ON("model.bf16") || ON("optimizer.bf16");
    bool fp16 = ON("model.fp16") || ON("optimizer.fp16");
    return ON("mixed_precision.fp32") + bf16 + fp16 > 1;
}

/* fp16 gradients need the loss scale that fp16 training brings, and no kernel mixes fp16 with bf16.
 */
static bool clashes_with_weights(pt_settings *s, const char *key)
{
    return GET(key) != PT_F32 && (GET(key) == PT_F16) != (WEIGHTS == PT_F16);
}

static bool moment_blocks_straddle_heads(pt_settings *s)
{
    _Static_assert(PT_MOMENT_BLOCK == 64, "the message below");
    bool scaled = pt_moment_is_scaled((pt_dtype)GET("precision.m")) ||
                  pt_moment_is_scaled((pt_dtype)GET("precision.v"));
    return scaled && SHARES_KV_HEADS && fmod(GET("model.kv_channels"), PT_MOMENT_BLOCK) != 0;
}

/* clang-format off */
WHEN(dtype_contradicts, GET("model.params_dtype") != WEIGHTS)
WHEN(precisions_differ, !two_precisions(s) &&
     (GET("model.bf16") != GET("optimizer.bf16") || GET("model.fp16") != GET("optimizer.fp16")))
WHEN(pao_mismatch, PAO && precisions_differ(s))
WHEN(optimizer_precision_unused, !PAO && precisions_differ(s))
WHEN(gradients_clash, clashes_with_weights(s, "precision.gradients") ||
     clashes_with_weights(s, "precision.wire"))
WHEN(main_grads_unused, GET("optimizer.main_grads_dtype") != PT_F32 &&
     GET("optimizer.main_grads_dtype") != GET("precision.gradients"))
WHEN(two_masters, FSDP && GET(MASTER_KEY) != PT_F32 && GET(FSDP_MASTER_KEY) != PT_F32 &&
     GET(MASTER_KEY) != GET(FSDP_MASTER_KEY))
WHEN(master_coarser, !two_masters(s) && (WEIGHTS == PT_F32 ? GET("precision.master") != PT_F32
                                         : WEIGHTS == PT_F16 && GET("precision.master") == PT_BF16))
WHEN(second_moment_unused, GET("optimizer.optimizer") == PT_SGD && CHANGED("optimizer.exp_avg_sq_dtype"))

WHEN(scale_floor_high, DYNAMIC_SCALE && GET("optimizer.min_loss_scale") > GET("optimizer.initial_loss_scale"))
WHEN(scale_vanishes, ON("optimizer.loss_scale") && GET("optimizer.loss_scale") < 1e-37)
WHEN(scaler_unused, !DYNAMIC_SCALE && CHANGED(SCALER_KEYS("optimizer")))

const pt_rule pt_precision_rules[] = {
    {.id = "one-precision", .kind = PT_REFUSE, .broken = two_precisions,
     .keys = "mixed_precision.fp32 " HALF_KEYS,
     .message = "more than one of fp32, bf16 and fp16 is asked for: {*}",
     .fix = "Leave one of them on."},
    {.id = "one-precision", .kind = PT_REFUSE, .broken = dtype_contradicts,
     .keys = "model.params_dtype mixed_precision.params_dtype " HALF_KEYS,
     .message = "params_dtype is {model.params_dtype}, but training is in {precision.weights}",
     .fix = "Set mixed_precision={model.params_dtype}_mixed, or remove params_dtype."},
    {.id = "optimizer-precision", .kind = PT_WARN, .broken = optimizer_precision_unused,
     .keys = "optimizer.bf16 optimizer.fp16 model.bf16 model.fp16",
     .message = "optimizer.bf16 is {optimizer.bf16} and optimizer.fp16 is {optimizer.fp16}, but "
                "training follows the model, which is in {precision.weights}",
     .fix = "Remove the optimizer's two keys; mixed_precision sets them with the model's."},
    {.id = "pao-match", .kind = PT_REFUSE, .broken = pao_mismatch,
     .keys = "optimizer.bf16 optimizer.fp16 model.bf16 model.fp16 "
             "optimizer.use_precision_aware_optimizer",
     .message = "the precision-aware optimizer has bf16 {optimizer.bf16} and fp16 "
                "{optimizer.fp16}, but the model is in {precision.weights}",
     .fix = "Remove the optimizer's two keys; mixed_precision sets them with the model's."},
    {.id = "grad-dtype", .kind = PT_REFUSE, .broken = gradients_clash,
     .keys = "ddp.megatron_fsdp_main_grads_dtype ddp.megatron_fsdp_grad_comm_dtype " HALF_KEYS,
     .message = "gradients that are kept in {precision.gradients} and sent in {precision.wire} "
                "do not go with {precision.weights} weights",
     .fix = "Set ddp.megatron_fsdp_main_grads_dtype and ddp.megatron_fsdp_grad_comm_dtype to "
            "fp32 or the weights' type, or remove them."},
    {.id = "master-dtype", .kind = PT_REFUSE, .broken = two_masters,
     .keys = MASTER_KEY " " FSDP_MASTER_KEY,
     .message = "the master weights are given two types: {*}",
     .fix = "Remove one of them."},
    {.id = "master-dtype", .kind = PT_REFUSE, .broken = master_coarser,
     .keys = MASTER_KEY " " FSDP_MASTER_KEY " " HALF_KEYS,
     .message = "{precision.master} master weights cannot hold {precision.weights} weights",
     .fix = "Set main_params_dtype=fp32, or mixed_precision=bf16_mixed."},
    {.id = "moment-blocks", .kind = PT_REFUSE, .broken = moment_blocks_straddle_heads,
     .keys = MOMENT_KEYS " model.kv_channels model.num_query_groups " TP_KEY,
     .message = "{" TP_KEY "} tensor ranks share {model.num_query_groups} key and value heads, "
                "so fp16 or fp8 moments, which are scaled in blocks of 64, need heads whose "
                "width 64 divides, not {model.kv_channels}",
     .fix = "Keep the moments in bf16, or set " TP_KEY " to at most {model.num_query_groups}."},
    {.id = "state-unused", .kind = PT_WARN, .broken = main_grads_unused,
     .keys = "optimizer.main_grads_dtype mixed_precision.grad_reduce_in_fp32 "
             "ddp.grad_reduce_in_fp32 ddp.megatron_fsdp_main_grads_dtype",
     .message = "optimizer.main_grads_dtype is {optimizer.main_grads_dtype}, but as in "
                "Megatron-Bridge other keys decide, and gradients are {precision.gradients}",
     .fix = "For gradients of the weights' type, set grad_reduce_in_fp32=false, or under FSDP "
            "ddp.megatron_fsdp_main_grads_dtype."},
    {.id = "state-unused", .kind = PT_WARN, .broken = second_moment_unused,
     .keys = "optimizer.exp_avg_sq_dtype optimizer.optimizer",
     .message = "SGD has no second moment to keep in {optimizer.exp_avg_sq_dtype}",
     .fix = "Remove optimizer.exp_avg_sq_dtype."},

    {.id = "loss-scale", .kind = PT_REFUSE, .broken = scale_floor_high,
     .keys = "optimizer.min_loss_scale optimizer.initial_loss_scale "
             "mixed_precision.min_loss_scale mixed_precision.initial_loss_scale",
     .message = "the loss scale starts at {optimizer.initial_loss_scale}, below its minimum of "
                "{optimizer.min_loss_scale}",
     .fix = "Set min_loss_scale to at most {optimizer.initial_loss_scale}, or raise "
            "initial_loss_scale."},
    {.id = "loss-scale", .kind = PT_REFUSE, .broken = scale_vanishes,
     .keys = "optimizer.loss_scale mixed_precision.loss_scale",
     .message = "a loss scale of {optimizer.loss_scale} is too small for fp32",
     .fix = "Set loss_scale to 1 or more, or to null for a dynamic scale."},
    {.id = "scaler-unused", .kind = PT_WARN, .broken = scaler_unused,
     .keys = SCALER_KEYS("optimizer") " " SCALER_KEYS("mixed_precision"),
     .message = "the loss scale is fixed at {optimizer.scaler.initial_scale}, so the dynamic "
                "scaler's keys have no effect: {*}",
     .fix = "Train in fp16 without a loss_scale, or remove them."},
    {0},
};
/* clang-format on */
