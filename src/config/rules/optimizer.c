/* Rules on the update rule, and on where its state lies. */
#include "config/rules/conditions.h"

#define OFFLOAD_KEYS "optimizer.optimizer_cpu_offload optimizer.optimizer_offload_fraction"
#define STEPS GET("optimizer.muon_num_ns_steps")
#define MUON_KEYS                                                                                  \
    "optimizer.muon_momentum optimizer.muon_nesterov optimizer.muon_split_qkv "                    \
    "optimizer.muon_num_ns_steps optimizer.muon_coefficient_type optimizer.muon_scale_mode "       \
    "optimizer.muon_extra_scale_factor optimizer.muon_fp32_matmul_prec optimizer.muon_tp_mode"

/* clang-format off */
WHEN(muon_unused, !MUON &&
     (CHANGED(MUON_KEYS) || GET("optimizer.muon_expert_tp_mode") != GET("optimizer.muon_tp_mode")))
WHEN(muon_reverses, MUON && GET("optimizer.muon_coefficient_type") == PT_AOL && STEPS > 4)
WHEN(muon_restarts, MUON && GET("optimizer.muon_coefficient_type") == PT_QUINTIC && STEPS > 5 &&
     !pt_divides(5, STEPS))
WHEN(clip_negative, SAYS("optimizer.clip_grad") && !ON("optimizer.clip_grad") &&
     *pt_settings_leaf(s, "optimizer.clip_grad")->text == '-')
WHEN(muon_offloaded, MUON && OFFLOAD)
WHEN(muon_scaled_momentum, MUON && pt_moment_is_scaled((pt_dtype)GET("optimizer.exp_avg_dtype")))
WHEN(muon_blocks_overlap, MUON && GET("optimizer.muon_tp_mode") == PT_BLOCKWISE &&
     !ON("optimizer.muon_split_qkv") && SHARES_KV_HEADS)
WHEN(offload_half_written, !muon_offloaded(s) && OFFLOAD != ON("optimizer.optimizer_offload_fraction"))
WHEN(decoupled_floor_high, ON("optimizer.has_decoupled_lr") &&
     GET("optimizer.decoupled_min_lr") > GET("optimizer.decoupled_lr"))
WHEN(decoupled_floor_alone, !ON("optimizer.has_decoupled_lr") && WRITTEN("optimizer.decoupled_min_lr"))

const pt_rule pt_optimizer_rules[] = {
    {.id = "muon-offload", .kind = PT_REFUSE, .broken = muon_offloaded,
     .keys = "optimizer.optimizer_cpu_offload optimizer.optimizer",
     .message = "ptrain cannot offload Muon's state",
     .fix = "Set optimizer.optimizer_cpu_offload=false. To save memory, set "
            "optimizer.exp_avg_dtype=bf16."},
    {.id = "muon-momentum", .kind = PT_REFUSE, .broken = muon_scaled_momentum,
     .keys = "optimizer.exp_avg_dtype optimizer.optimizer",
     .message = "ptrain cannot keep Muon's momentum in {optimizer.exp_avg_dtype}",
     .fix = "Set optimizer.exp_avg_dtype to bf16 or fp32."},
    {.id = "muon-blockwise", .kind = PT_REFUSE, .broken = muon_blocks_overlap,
     .keys = "optimizer.muon_split_qkv optimizer.muon_tp_mode model.num_query_groups " TP_KEY,
     .message = "{" TP_KEY "} tensor ranks share {model.num_query_groups} key and value heads, "
                "whose copies would drift apart if blockwise Muon joined each to its rank's "
                "queries",
     .fix = "Set optimizer.muon_split_qkv=true, or optimizer.muon_tp_mode=duplicated."},
    {.id = "muon-reversed", .kind = PT_REFUSE, .broken = muon_reverses,
     .keys = "optimizer.muon_num_ns_steps optimizer.muon_coefficient_type",
     .message = "after 4 of {optimizer.muon_num_ns_steps} steps the aol coefficients start "
                "again, as Megatron's do, which reverses the update",
     .fix = "Set optimizer.muon_num_ns_steps=4."},
    {.id = "muon-steps", .kind = PT_WARN, .broken = muon_restarts,
     .keys = "optimizer.muon_num_ns_steps optimizer.muon_coefficient_type",
     .message = "in {optimizer.muon_num_ns_steps} steps the {optimizer.muon_coefficient_type} "
                "coefficients start again, as Megatron's do, which distorts the update",
     .fix = "Set optimizer.muon_num_ns_steps to a multiple of 5."},
    {.id = "muon-unused", .kind = PT_WARN, .broken = muon_unused,
     .keys = MUON_KEYS " optimizer.muon_expert_tp_mode optimizer.optimizer",
     .message = "Muon's keys have no effect on {optimizer.optimizer}",
     .fix = "Set optimizer.optimizer=muon, or remove them."},
    {.id = "offload-unused", .kind = PT_WARN, .broken = offload_half_written,
     .keys = OFFLOAD_KEYS,
     .message = "nothing is offloaded, as optimizer_cpu_offload is "
                "{optimizer.optimizer_cpu_offload} and optimizer_offload_fraction is "
                "{optimizer.optimizer_offload_fraction}",
     .fix = "Set optimizer.optimizer_cpu_offload=true and a fraction above 0, or remove both."},
    {.id = "lr-order", .kind = PT_REFUSE, .broken = decoupled_floor_high,
     .keys = "optimizer.decoupled_min_lr optimizer.decoupled_lr optimizer.min_lr",
     .message = "the embedding's final learning rate {optimizer.decoupled_min_lr} is above its "
                "peak, {optimizer.decoupled_lr}",
     .fix = "Set optimizer.decoupled_min_lr to at most {optimizer.decoupled_lr}."},
    {.id = "clip-off", .kind = PT_WARN, .broken = clip_negative,
     .keys = "optimizer.clip_grad",
     .message = "a negative limit turns clipping off, as 0 does: {*}",
     .fix = "Write 0, or the largest gradient norm."},
    {.id = "decoupled-unused", .kind = PT_WARN, .broken = decoupled_floor_alone,
     .keys = "optimizer.decoupled_min_lr optimizer.decoupled_lr",
     .message = "optimizer.decoupled_min_lr has no effect without optimizer.decoupled_lr",
     .fix = "Set optimizer.decoupled_lr, or remove it."},
    {0},
};
/* clang-format on */
