/* Rules on the data axes. */
#include <stdlib.h>

#include "config/rules/terms.h"
#include "config/yaml/scalar.h"

#define ONE_ROUNDING_KEY "ddp.reduce_scatter_with_fp32_accumulation"
#define CONNECTIONS "CUDA_DEVICE_MAX_CONNECTIONS"

static bool fsdp_keys_unused(pt_settings *s)
{
    return !FSDP &&
           (GET("ddp.data_parallel_sharding_strategy") != PT_NO_SHARD ||
            GET("ddp.outer_dp_sharding_strategy") != PT_NO_SHARD ||
            GET("ddp.megatron_fsdp_version") == 2 || IS_SET("ddp.megatron_fsdp_main_grads_dtype") ||
            IS_SET("ddp.megatron_fsdp_grad_comm_dtype") ||
            GET("ddp.megatron_fsdp_main_params_dtype") != PT_F32);
}

static bool v2_knobs(pt_settings *s)
{
    return FSDP_V(2) &&
           (SAYS("ddp.num_buckets") || SAYS("ddp.delay_wgrad_compute") ||
            SAYS("ddp.suggested_communication_unit_size") || SAYS("ddp.fsdp_manual_registration") ||
            SAYS("ddp.fsdp_db_use_persist_buf_on_alloc_fail") ||
            SAYS("ddp.megatron_fsdp_use_decoupled_grad") ||
            SAYS("ddp.megatron_fsdp_enable_fine_grained_param_gather") ||
            SAYS("ddp.megatron_fsdp_max_pool_double_buffer") ||
            (SAYS("ddp.nccl_ub") && SAYS("ddp.disable_symmetric_registration")));
}

/* Megatron clears both overlap flags under v2, and leaves them off where they are not written. */
static bool gather_alone(pt_settings *s)
{
    bool reduces = ON("ddp.overlap_grad_reduce") && (WRITTEN("ddp.overlap_grad_reduce") ||
                                                     IS_SET("comm_overlap.overlap_grad_reduce"));
    return WRITTEN("ddp.overlap_param_gather") && ON("ddp.overlap_param_gather") && !FSDP_V(2) &&
           (!reduces || !(FSDP || DISTOPT || LAYERWISE));
}

/* env_vars only gives defaults. */
static bool v1_one_connection(pt_settings *s)
{
    const pt_node *written = pt_settings_leaf(s, "env_vars." CONNECTIONS);
    const char *count = getenv(CONNECTIONS);
    if (!count && written && written->kind == PT_SCALAR)
        count = written->text;
    return FSDP_V(1) && count && pt_scalar_same(count, "1");
}

/* Megatron clears average_in_collective under v1, unless symmetric registration is off. */
static bool averages_per_token(pt_settings *s)
{
    return SAYS("model.calculate_per_token_loss") && SAYS("ddp.average_in_collective") &&
           (!FSDP_V(1) || SAYS("ddp.disable_symmetric_registration"));
}

/* clang-format off */
WHEN(version_unknown, GET("ddp.megatron_fsdp_version") != 1 && GET("ddp.megatron_fsdp_version") != 2)
WHEN(two_fsdps, FSDP && SAYS("dist.use_torch_fsdp2"))
WHEN(v2_init, FSDP_V(2) && SAYS("rng.data_parallel_random_init"))
WHEN(outer_alone, GET("ddp.outer") == PT_OPTIM && INSTANCES == 1)
WHEN(outer_over_less, FSDP && GET("ddp.outer_dp_sharding_strategy") == PT_OPTIM && !version_unknown(s) &&
     GET("ddp.inner") != PT_OPTIM_GRADS_PARAMS)
WHEN(instances_plain, INSTANCES > 1 && !FSDP && !DISTOPT && !LAYERWISE)
WHEN(v2_not_bf16, FSDP_V(2) && !(ON("model.bf16") && ON("optimizer.bf16")))
WHEN(v2_mesh, FSDP_V(2) &&
     (GET("model_ranks") > 1 || WRITTEN(VPP_KEY) || VPP > 1 || ON("dist.use_tp_pp_dp_mapping")))
WHEN(v2_loss, FSDP_V(2) && SAYS("model.calculate_per_token_loss"))
WHEN(v2_loss_scale, FSDP_V(2) && ON("optimizer.loss_scale"))
WHEN(v2_optimizer, FSDP_V(2) && !MUON && (LAYERWISE || ON("optimizer.optimizer_cpu_offload")))
WHEN(v2_quantised, FSDP_V(2) && ON("narrow.recipe"))
WHEN(v2_no_shard, FSDP_V(2) && IS_SET("ddp.data_parallel_sharding_strategy") &&
     GET("ddp.data_parallel_sharding_strategy") == PT_NO_SHARD)
WHEN(v1_no_distopt, FSDP_V(1) && GET("ddp.data_parallel_sharding_strategy") != PT_NO_SHARD && !DISTOPT &&
     (WRITTEN("ddp.use_distributed_optimizer") || WRITTEN("optimizer.use_distributed_optimizer")))
WHEN(one_rounding_unused, ON(ONE_ROUNDING_KEY) && GET("precision.wire") == PT_F32)
WHEN(one_rounding_layout, ON(ONE_ROUNDING_KEY) && (INSTANCES > 1 || SAYS("ddp.average_in_collective")))
WHEN(sharp_off, IS_SET("dist.sharp_enabled_group") && !ON("dist.use_sharp"))
WHEN(sharp_without_replicas, ON("dist.use_sharp") && GET("dist.sharp_enabled_group") == PT_SHARP_DP_REPLICA && INSTANCES == 1)
WHEN(v1_order, FSDP_V(1) && ON("dist.use_tp_pp_dp_mapping"))
WHEN(v1_buffers, FSDP_V(1) && (SAYS("ddp.nccl_ub") ? !SAYS("ddp.fsdp_double_buffer")
                                                   : SAYS("ddp.fsdp_manual_registration")))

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
    {"outer-needs-inner", PT_UPSTREAM_LIMIT, outer_over_less,
     "ddp.outer_dp_sharding_strategy ddp.data_parallel_sharding_strategy",
     "Megatron refuses outer sharding over the inner strategy {ddp.inner}",
     "Set ddp.data_parallel_sharding_strategy=optim_grads_params."},
    {"instances-distopt", PT_UPSTREAM_LIMIT, instances_plain,
     "ddp.num_distributed_optimizer_instances ddp.use_distributed_optimizer",
     "Megatron refuses {ddp.num_distributed_optimizer_instances} instances with neither the "
     "distributed optimizer nor FSDP",
     "Set ddp.use_distributed_optimizer=true or ddp.use_megatron_fsdp=true."},
    {"overlap-gather", PT_UPSTREAM_LIMIT, gather_alone,
     "ddp.overlap_param_gather ddp.overlap_grad_reduce ddp.use_distributed_optimizer",
     "Megatron overlaps the gather only under a distributed optimizer or FSDP, and with "
     "overlap_grad_reduce, which it leaves off by default",
     "Turn on ddp.overlap_grad_reduce and ddp.use_distributed_optimizer, or remove "
     "ddp.overlap_param_gather."},
    {"per-token-average", PT_UPSTREAM_LIMIT, averages_per_token,
     "model.calculate_per_token_loss ddp.average_in_collective",
     "Megatron refuses these together: {*}",
     "Set ddp.average_in_collective=false."},
    {"rs32-layout", PT_UPSTREAM_LIMIT, one_rounding_layout,
     ONE_ROUNDING_KEY " " INSTANCES_KEY " ddp.average_in_collective",
     "Megatron accumulates a reduction in fp32 only in one instance, and without averaging: {*}",
     "For Megatron, set " INSTANCES_KEY "=1 and ddp.average_in_collective=false."},
    {"rs32-unused", PT_WARN, one_rounding_unused,
     ONE_ROUNDING_KEY " mixed_precision.grad_reduce_in_fp32 ddp.grad_reduce_in_fp32",
     "gradients already travel in fp32, so " ONE_ROUNDING_KEY " has no effect",
     "To send 16 bits, train in bf16 or fp16 with grad_reduce_in_fp32=false; or remove it."},
    {"v2-bf16", PT_UPSTREAM_LIMIT, v2_not_bf16,
     "ddp.megatron_fsdp_version mixed_precision model.bf16 optimizer.bf16",
     "Megatron's FSDP v2 needs bf16, but model.bf16 is {model.bf16} and optimizer.bf16 is "
     "{optimizer.bf16}",
     "Set mixed_precision=bf16_mixed."},
    {"v2-mesh", PT_UPSTREAM_LIMIT, v2_mesh,
     "ddp.megatron_fsdp_version " MESH_KEYS " " VPP_KEY " dist.use_tp_pp_dp_mapping",
     "Megatron's FSDP v2 takes only a data axis in the usual order, not tp={" TP_KEY "}, "
     "cp={" CP_KEY "}, pp={" PP_KEY "}, vpp={" VPP_KEY "} and "
     "use_tp_pp_dp_mapping={dist.use_tp_pp_dp_mapping}",
     "For Megatron, set ddp.megatron_fsdp_version=1."},
    {"v2-loss", PT_UPSTREAM_LIMIT, v2_loss,
     "model.calculate_per_token_loss ddp.megatron_fsdp_version",
     "Megatron's FSDP v2 refuses model.calculate_per_token_loss",
     "For Megatron, remove it, or set ddp.megatron_fsdp_version=1."},
    {"v2-loss", PT_UPSTREAM_LIMIT, v2_loss_scale,
     "optimizer.loss_scale mixed_precision.loss_scale ddp.megatron_fsdp_version",
     "Megatron's FSDP v2 refuses a loss scale of {optimizer.loss_scale}",
     "For Megatron, remove loss_scale, or set ddp.megatron_fsdp_version=1."},
    {"v2-optimizer", PT_UPSTREAM_LIMIT, v2_optimizer,
     "optimizer.optimizer_cpu_offload optimizer.use_layer_wise_distributed_optimizer "
     "ddp.megatron_fsdp_version",
     "Megatron's FSDP v2 has no offloaded or layer-wise optimizer: {*}",
     "For Megatron, remove it, or use the distributed optimizer in place of FSDP."},
    {"v2-quant", PT_UPSTREAM_LIMIT, v2_quantised, QUANTISED_KEYS " ddp.megatron_fsdp_version",
     "Megatron's FSDP v2 has no FP8 or FP4: {*}",
     "For Megatron, set ddp.megatron_fsdp_version=1."},
    {"v2-knobs", PT_UPSTREAM_LIMIT, v2_knobs,
     "ddp.num_buckets ddp.delay_wgrad_compute ddp.suggested_communication_unit_size "
     "ddp.fsdp_manual_registration ddp.fsdp_db_use_persist_buf_on_alloc_fail "
     "ddp.megatron_fsdp_use_decoupled_grad ddp.megatron_fsdp_enable_fine_grained_param_gather "
     "ddp.megatron_fsdp_max_pool_double_buffer ddp.disable_symmetric_registration ddp.nccl_ub "
     "ddp.megatron_fsdp_version",
     "Megatron refuses tuning keys of FSDP v1 under v2: {*}",
     "Remove the tuning keys: ptrain ignores them."},
    {"v2-strategy", PT_WARN, v2_no_shard,
     "ddp.data_parallel_sharding_strategy ddp.megatron_fsdp_version",
     "FSDP v2 always shards, so the strategy no_shard becomes optim_grads_params",
     "Remove ddp.data_parallel_sharding_strategy, or use version 1 to shard nothing."},
    {"v1-distopt", PT_WARN, v1_no_distopt,
     "ddp.use_distributed_optimizer optimizer.use_distributed_optimizer ddp.use_megatron_fsdp",
     "use_distributed_optimizer is false, but FSDP's {ddp.inner} shards the optimizer's state",
     "Remove use_distributed_optimizer."},
    {"v1-order", PT_UPSTREAM_LIMIT, v1_order, "dist.use_tp_pp_dp_mapping ddp.use_megatron_fsdp",
     "Megatron's FSDP v1 refuses dist.use_tp_pp_dp_mapping",
     "For Megatron, remove it: it only changes which ranks are neighbours."},
    {"v1-order", PT_UPSTREAM_LIMIT, v1_one_connection, "env_vars." CONNECTIONS " ddp.use_megatron_fsdp",
     "Megatron's FSDP v1 refuses " CONNECTIONS "=1, under which gathers wait for kernels",
     "Remove it from the environment and from env_vars."},
    {"v1-ub", PT_UPSTREAM_LIMIT, v1_buffers,
     "ddp.fsdp_manual_registration ddp.nccl_ub ddp.fsdp_double_buffer",
     "Megatron's manual registration needs nccl_ub, which needs fsdp_double_buffer; it has {*}",
     "Turn on what is missing, or remove these keys: ptrain ignores them."},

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
