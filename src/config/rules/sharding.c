/* Rules on the data axes. */
#include "config/rules/conditions.h"

static bool fsdp_keys_unused(pt_settings *s)
{
    return !FSDP &&
           (GET("ddp.data_parallel_sharding_strategy") != PT_NO_SHARD ||
            GET("ddp.outer_dp_sharding_strategy") != PT_NO_SHARD ||
            GET("ddp.megatron_fsdp_version") == 2 || IS_SET("ddp.megatron_fsdp_main_grads_dtype") ||
            IS_SET("ddp.megatron_fsdp_grad_comm_dtype") ||
            GET("ddp.megatron_fsdp_main_params_dtype") != PT_F32);
}

/* clang-format off */
WHEN(two_fsdps, FSDP && SAYS("dist.use_torch_fsdp2"))
WHEN(v2_init, FSDP_V(2) && SAYS("rng.data_parallel_random_init"))
WHEN(outer_alone, GET("ddp.outer") == PT_OPTIM && INSTANCES == 1)
WHEN(v2_no_shard, FSDP_V(2) && IS_SET("ddp.data_parallel_sharding_strategy") &&
     GET("ddp.data_parallel_sharding_strategy") == PT_NO_SHARD)
WHEN(v1_no_distopt, FSDP_V(1) && GET("ddp.data_parallel_sharding_strategy") != PT_NO_SHARD && !DISTOPT &&
     (WRITTEN("ddp.use_distributed_optimizer") || WRITTEN("optimizer.use_distributed_optimizer")))
WHEN(one_rounding_unused, ON(ONE_ROUNDING_KEY) && GET("precision.wire") == PT_F32)
WHEN(sharp_off, IS_SET("dist.sharp_enabled_group") && !ON("dist.use_sharp"))
WHEN(sharp_without_replicas, ON("dist.use_sharp") && GET("dist.sharp_enabled_group") == PT_SHARP_DP_REPLICA && INSTANCES == 1)

const pt_rule pt_sharding_rules[] = {
    {"fsdp-version", PT_REFUSE, version_unknown, "ddp.megatron_fsdp_version",
     "there is no FSDP version {ddp.megatron_fsdp_version}",
     "Set ddp.megatron_fsdp_version to 1 or 2."},
    {"fsdp-exclusive", PT_REFUSE, two_fsdps,
     "dist.use_torch_fsdp2 dist.use_megatron_fsdp ddp.use_megatron_fsdp",
     "two implementations of FSDP are asked for: {*}",
     "Set dist.use_torch_fsdp2=false."},
    {"v2-init", PT_REFUSE, v2_init, "rng.data_parallel_random_init ddp.megatron_fsdp_version",
     "FSDP v2 shards one set of weights, so replicas cannot start from different ones",
     "Set rng.data_parallel_random_init=false."},
    {"fsdp-off", PT_WARN, fsdp_keys_unused,
     "ddp.data_parallel_sharding_strategy ddp.outer_dp_sharding_strategy ddp.megatron_fsdp_version "
     "ddp.megatron_fsdp_main_grads_dtype ddp.megatron_fsdp_grad_comm_dtype "
     "ddp.megatron_fsdp_main_params_dtype ddp.use_megatron_fsdp",
     "FSDP is off, so its keys have no effect: {*}",
     "Set ddp.use_megatron_fsdp=true, or remove them."},
    {"outer-needs-instances", PT_REFUSE, outer_alone,
     "ddp.outer_dp_sharding_strategy ddp.num_distributed_optimizer_instances",
     "outer sharding ({ddp.outer}) spreads state over instances, but there is only one",
     "Raise ddp.num_distributed_optimizer_instances, or set ddp.outer_dp_sharding_strategy=no_shard."},
    {"rs32-unused", PT_WARN, one_rounding_unused,
     ONE_ROUNDING_KEY " mixed_precision.grad_reduce_in_fp32 ddp.grad_reduce_in_fp32",
     "gradients already travel in fp32, so " ONE_ROUNDING_KEY " has no effect",
     "To send 16 bits, train in bf16 or fp16 with grad_reduce_in_fp32=false; or remove it."},
    {"v2-strategy", PT_WARN, v2_no_shard,
     "ddp.data_parallel_sharding_strategy ddp.megatron_fsdp_version",
     "FSDP v2 always shards, so the strategy no_shard becomes optim_grads_params",
     "Remove ddp.data_parallel_sharding_strategy, or use version 1 to shard nothing."},
    {"v1-distopt", PT_WARN, v1_no_distopt,
     "ddp.use_distributed_optimizer optimizer.use_distributed_optimizer ddp.use_megatron_fsdp",
     "use_distributed_optimizer is false, but FSDP's {ddp.inner} shards the optimizer's state",
     "Remove use_distributed_optimizer."},

    {"sharp", PT_REFUSE, sharp_off, "dist.sharp_enabled_group dist.use_sharp",
     "SHARP is given the group {dist.sharp_enabled_group}, but is off",
     "Set dist.use_sharp=true, or dist.sharp_enabled_group=null."},
    {"sharp", PT_REFUSE, sharp_without_replicas,
     "dist.sharp_enabled_group ddp.num_distributed_optimizer_instances",
     "SHARP is given the group between instances, and there is only one instance",
     "Set dist.sharp_enabled_group=dp, or raise ddp.num_distributed_optimizer_instances."},
    {0},
};
/* clang-format on */
