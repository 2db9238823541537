/* Limits that only Megatron has, on optimizers and on number formats. */
#include "config/rules/conditions.h"

#define STATE_KEYS MOMENT_KEYS " " MASTER_KEY " optimizer.main_grads_dtype"
#define REUSE "reuse_grad_buf_for_mxfp8_param_ag"

static bool offload_unlike_megatrons(pt_settings *s)
{
    return OFFLOAD && !MUON && !FSDP_V(2) && !LAYERWISE &&
           (!PAO || !ON("optimizer.decoupled_weight_decay") ||
            (ON("ddp.fp8_param_gather") && GET("narrow.recipe") != PT_DELAYED));
}

static bool reuse_unlike_megatrons(pt_settings *s)
{
    bool reuses = pt_settings_has_section(s, "mixed_precision") ? SAYS("mixed_precision." REUSE)
                                                                : SAYS("ddp." REUSE);
    bool gathers = ON("ddp.fp8_param_gather");
    return !FSDP && (reuses ? !gathers : gathers && RECIPE == PT_MXFP8);
}

/* clang-format off */
WHEN(muon_fp16, MUON && ON("model.fp16"))
WHEN(muon_fsdp, MUON && FSDP)
WHEN(layerwise_unlike_megatrons, LAYERWISE && !FSDP_V(2) &&
     (INSTANCES > 1 || (OFFLOAD && !MUON) ||
      SAYS("optimizer.overlap_param_gather_with_optimizer_step") ||
      SAYS("comm_overlap.overlap_param_gather_with_optimizer_step")))
WHEN(pao_not_adam, PAO && GET("optimizer.optimizer") != PT_ADAM)
WHEN(pao_plain, PAO && !FSDP && !DISTOPT)
WHEN(low_precision_state_alone, !PAO && (GET("precision.m") != PT_F32 || GET("precision.v") != PT_F32 ||
                                  CHANGED(MASTER_KEY " optimizer.main_grads_dtype")))
WHEN(gather_plain, !FSDP && nothing_to_gather(s))
WHEN(ends_unlike_megatrons, RECIPE && KEEPS_ENDS &&
     (RECIPE == PT_DELAYED || fmax(AT_START, AT_END) > floor(GET("model.num_layers") / PP)))

const pt_rule pt_precision_limits[] = {
    {.id = "muon-fp16", .kind = PT_UPSTREAM_LIMIT, .broken = muon_fp16,
     .keys = "optimizer.optimizer mixed_precision.fp16 model.fp16",
     .message = "Megatron refuses Muon in fp16",
     .fix = "For Megatron, set mixed_precision=bf16_mixed."},
    {.id = "muon-fsdp", .kind = PT_UPSTREAM_LIMIT, .broken = muon_fsdp,
     .keys = "optimizer.optimizer ddp.use_megatron_fsdp",
     .message = "Megatron refuses Muon under FSDP",
     .fix = "For Megatron, turn FSDP off and set optimizer.optimizer=dist_muon."},
    {.id = "layerwise", .kind = PT_UPSTREAM_LIMIT, .broken = layerwise_unlike_megatrons,
     .keys = "optimizer.use_layer_wise_distributed_optimizer optimizer.optimizer "
             INSTANCES_KEY " optimizer.optimizer_cpu_offload "
             "optimizer.overlap_param_gather_with_optimizer_step "
             "comm_overlap.overlap_param_gather_with_optimizer_step",
     .message = "Megatron's layer-wise optimizer has one instance, no offload, and no gather "
                "during its step: {*}",
     .fix = "For Megatron, keep to those, or use Adam under the distributed optimizer."},
    {.id = "offload-optimizer", .kind = PT_UPSTREAM_LIMIT, .broken = offload_unlike_megatrons,
     .keys = "optimizer.optimizer_cpu_offload optimizer.use_precision_aware_optimizer "
             "optimizer.decoupled_weight_decay ddp.fp8_param_gather",
     .message = "Megatron offloads only a precision-aware AdamW, whose FP8 gather, if any, has "
                "delayed scaling",
     .fix = "For Megatron, set optimizer.use_precision_aware_optimizer=true, "
            "optimizer.decoupled_weight_decay=true and fp8_param_gather=false."},

    {.id = "pao-adam", .kind = PT_UPSTREAM_LIMIT, .broken = pao_not_adam,
     .keys = "optimizer.use_precision_aware_optimizer optimizer.optimizer",
     .message = "Megatron's precision-aware optimizer is only Adam, not {optimizer.optimizer}",
     .fix = "For Megatron, set optimizer.use_precision_aware_optimizer=false."},
    {.id = "pao-distopt", .kind = PT_UPSTREAM_LIMIT, .broken = pao_plain,
     .keys = "optimizer.use_precision_aware_optimizer optimizer.use_distributed_optimizer",
     .message = "Megatron's precision-aware optimizer needs the distributed optimizer or FSDP",
     .fix = "For Megatron, set optimizer.use_distributed_optimizer=true."},
    {.id = "pao-dtypes", .kind = PT_UPSTREAM_LIMIT, .broken = low_precision_state_alone,
     .keys = STATE_KEYS " optimizer.use_precision_aware_optimizer",
     .message = "Megatron keeps low-precision optimizer state only under the precision-aware "
                "optimizer: {*}",
     .fix = "For Megatron, set optimizer.use_precision_aware_optimizer=true."},

    {.id = "fp8-gather-distopt", .kind = PT_UPSTREAM_LIMIT, .broken = gather_plain,
     .keys = GATHER_KEYS " ddp.use_distributed_optimizer",
     .message = "Megatron refuses a quantised parameter all-gather where nothing is sharded, and "
                "the weights stay in {precision.weights}: {*}",
     .fix = "For Megatron, set ddp.use_distributed_optimizer=true, or turn the gather off."},
    {.id = "mxfp8-reuse", .kind = PT_UPSTREAM_LIMIT, .broken = reuse_unlike_megatrons,
     .keys = "mixed_precision." REUSE " ddp." REUSE " mixed_precision.fp8_param_gather "
             "ddp.fp8_param_gather",
     .message = "Megatron's MXFP8 gather and " REUSE " need each other without FSDP",
     .fix = "For Megatron, set " REUSE "={ddp.fp8_param_gather}; ptrain ignores it."},
    {.id = "fp8-edges", .kind = PT_UPSTREAM_LIMIT, .broken = ends_unlike_megatrons,
     .keys = END_KEYS,
     .message = "Megatron keeps end layers in 16 bits only without delayed scaling, and no more "
                "than a stage holds; here they are {model.num_layers_at_start_in_bf16} and "
                "{model.num_layers_at_end_in_bf16}",
     .fix = "For Megatron, set fp8_recipe=tensorwise and lower the counts, or "
            "first_last_layers_bf16=false."},
    {0},
};
/* clang-format on */
