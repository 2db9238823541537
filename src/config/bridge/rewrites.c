/* Settings that Megatron changes without a word, and that ptrain takes as written or has no use
 * for. */
#include <string.h>

#include "config/rules/terms.h"

#define STRATEGY_KEY "ddp.data_parallel_sharding_strategy"
#define DECOUPLED_KEY "ddp.megatron_fsdp_use_decoupled_grad"
#define REUSE_KEYS                                                                                 \
    "ddp.reuse_grad_buf_for_mxfp8_param_ag mixed_precision.reuse_grad_buf_for_mxfp8_param_ag"
#define V2_FLAGS                                                                                   \
    "ddp.use_distributed_optimizer optimizer.use_distributed_optimizer ddp.overlap_grad_reduce "   \
    "ddp.overlap_param_gather ddp.fsdp_all_gather_in_start_param_sync "                            \
    "optimizer.overlap_param_gather_with_optimizer_step model.gradient_accumulation_fusion"

static bool says_any(pt_settings *s, const char *keys)
{
    for (char *rest = FORMAT("%s", keys); rest;)
        if (SAYS(strsep(&rest, " ")))
            return true;
    return false;
}

/* clang-format off */
WHEN(v2_strategy, FSDP_V(2) && GET("ddp.inner") != PT_OPTIM_GRADS_PARAMS)
WHEN(v2_flags, FSDP_V(2) && says_any(s, V2_FLAGS))
WHEN(v1_flags, FSDP_V(1) && (says_any(s, REUSE_KEYS) ||
     (SAYS("ddp.average_in_collective") && !SAYS("ddp.disable_symmetric_registration"))))
WHEN(v1_decoupled, FSDP_V(1) && PAO && pt_settings_leaf(s, DECOUPLED_KEY) && !SAYS(DECOUPLED_KEY))
WHEN(one_bucket, ON("ddp.reduce_scatter_with_fp32_accumulation") &&
     (ON("ddp.fp8_param_gather") || ON("ddp.fp4_param_gather")))
WHEN(muon_cut, MUON && DISTOPT && !LAYERWISE && !FSDP)

const pt_rule pt_rewrite_rules[] = {
    {.id = "v2-strategy", .kind = PT_UPSTREAM_REWRITE, .broken = v2_strategy,
     .keys = STRATEGY_KEY " ddp.megatron_fsdp_version",
     .message = "Megatron's FSDP v2 turns {ddp.inner}, which ptrain honours, into "
                "optim_grads_params",
     .fix = "For the same memory in both, remove " STRATEGY_KEY "."},
    {.id = "v2-flags", .kind = PT_UPSTREAM_REWRITE, .broken = v2_flags,
     .keys = V2_FLAGS " ddp.megatron_fsdp_version",
     .message = "Megatron's FSDP v2 turns off the distributed optimizer, overlaps and fused "
                "accumulation: {*}",
     .fix = "Remove those keys: they change no result."},
    {.id = "v2-no-sync", .kind = PT_UPSTREAM_REWRITE,
     .message = "never reported: an update sums all its microbatches, whatever the overlap flags"},
    {.id = "v1-flags", .kind = PT_UPSTREAM_REWRITE, .broken = v1_flags,
     .keys = "ddp.average_in_collective " REUSE_KEYS,
     .message = "Megatron's FSDP v1 turns these off: {*}",
     .fix = "Remove them: ptrain ignores them."},
    {.id = "v1-decoupled", .kind = PT_UPSTREAM_REWRITE, .broken = v1_decoupled,
     .keys = DECOUPLED_KEY " optimizer.use_precision_aware_optimizer",
     .message = "Megatron's FSDP v1 turns " DECOUPLED_KEY " on for the precision-aware optimizer",
     .fix = "Remove it: in ptrain, clipping and the update always read one gradient."},
    {.id = "rs32-bucket", .kind = PT_UPSTREAM_REWRITE, .broken = one_bucket,
     .keys = "ddp.reduce_scatter_with_fp32_accumulation ddp.fp8_param_gather ddp.fp4_param_gather",
     .message = "with fp32 accumulation and an FP8 or FP4 parameter all-gather, Megatron reduces "
                "one bucket at a time",
     .fix = "For Megatron's speed, turn one of them off."},
    {.id = "muon-whole", .kind = PT_UPSTREAM_REWRITE, .broken = muon_cut,
     .keys = "optimizer.optimizer ddp.use_distributed_optimizer",
     .message = "Muon needs whole matrices, which ptrain gathers and Megatron's distributed "
                "optimizer cuts",
     .fix = "For Megatron, set optimizer.optimizer=dist_muon."},
    {0},
};
/* clang-format on */
