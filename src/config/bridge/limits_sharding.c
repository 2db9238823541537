/* Limits that only Megatron has, on data parallelism, FSDP and its checkpoints. */
#include <stdlib.h>

#include "config/rules/conditions.h"
#include "config/yaml/scalar.h"

#define CONNECTIONS "CUDA_DEVICE_MAX_CONNECTIONS"
#define FORMAT_KEY "checkpoint.ckpt_format"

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

static bool format_is_fsdp(pt_settings *s)
{
    const pt_node *format = pt_settings_leaf(s, FORMAT_KEY);
    return format && format->kind == PT_SCALAR && pt_scalar_same_name(format->text, "fsdp_dtensor");
}

/* clang-format off */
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
WHEN(one_rounding_layout, ON(ONE_ROUNDING_KEY) && (INSTANCES > 1 || SAYS("ddp.average_in_collective")))
WHEN(v1_order, FSDP_V(1) && ON("dist.use_tp_pp_dp_mapping"))
WHEN(v1_buffers, FSDP_V(1) && (SAYS("ddp.nccl_ub") ? !SAYS("ddp.fsdp_double_buffer")
                                                   : SAYS("ddp.fsdp_manual_registration")))
WHEN(v2_checkpoint, FSDP_V(2) && (RESUMES || IS_SET(PRETRAINED_KEY)))
WHEN(v1_other_format, RESUMES && FSDP_V(1) && !format_is_fsdp(s))
WHEN(v1_format_alone, RESUMES && !FSDP && format_is_fsdp(s))
WHEN(v1_hash, ON(HASH_KEY) && FSDP_V(1) && SHARDS_WEIGHTS)

const pt_rule pt_sharding_limits[] = {
    {.id = "outer-needs-inner", .kind = PT_UPSTREAM_LIMIT, .broken = outer_over_less,
     .keys = "ddp.outer_dp_sharding_strategy ddp.data_parallel_sharding_strategy",
     .message = "Megatron refuses outer sharding over the inner strategy {ddp.inner}",
     .fix = "For Megatron, set ddp.data_parallel_sharding_strategy=optim_grads_params."},
    {.id = "instances-distopt", .kind = PT_UPSTREAM_LIMIT, .broken = instances_plain,
     .keys = "ddp.num_distributed_optimizer_instances ddp.use_distributed_optimizer",
     .message = "Megatron refuses {ddp.num_distributed_optimizer_instances} instances with "
                "neither the distributed optimizer nor FSDP",
     .fix = "For Megatron, set ddp.use_distributed_optimizer=true or ddp.use_megatron_fsdp=true."},
    {.id = "overlap-gather", .kind = PT_UPSTREAM_LIMIT, .broken = gather_alone,
     .keys = "ddp.overlap_param_gather ddp.overlap_grad_reduce ddp.use_distributed_optimizer",
     .message = "Megatron overlaps the gather only under a distributed optimizer or FSDP, and "
                "with overlap_grad_reduce, which it leaves off by default",
     .fix = "For Megatron, turn on ddp.overlap_grad_reduce and ddp.use_distributed_optimizer, or "
            "remove ddp.overlap_param_gather."},
    {.id = "per-token-average", .kind = PT_UPSTREAM_LIMIT, .broken = averages_per_token,
     .keys = "model.calculate_per_token_loss ddp.average_in_collective",
     .message = "Megatron refuses these together: {*}",
     .fix = "For Megatron, set ddp.average_in_collective=false."},
    {.id = "rs32-layout", .kind = PT_UPSTREAM_LIMIT, .broken = one_rounding_layout,
     .keys = ONE_ROUNDING_KEY " " INSTANCES_KEY " ddp.average_in_collective",
     .message = "Megatron accumulates a reduction in fp32 only in one instance, and without "
                "averaging: {*}",
     .fix = "For Megatron, set " INSTANCES_KEY "=1 and ddp.average_in_collective=false."},
    {.id = "v2-bf16", .kind = PT_UPSTREAM_LIMIT, .broken = v2_not_bf16,
     .keys = "ddp.megatron_fsdp_version mixed_precision model.bf16 optimizer.bf16",
     .message = "Megatron's FSDP v2 needs bf16, but model.bf16 is {model.bf16} and "
                "optimizer.bf16 is {optimizer.bf16}",
     .fix = "For Megatron, set mixed_precision=bf16_mixed."},
    {.id = "v2-mesh", .kind = PT_UPSTREAM_LIMIT, .broken = v2_mesh,
     .keys = "ddp.megatron_fsdp_version " MESH_KEYS " " VPP_KEY " dist.use_tp_pp_dp_mapping",
     .message = "Megatron's FSDP v2 takes only a data axis in the usual order, not "
                "tp={" TP_KEY "}, cp={" CP_KEY "}, pp={" PP_KEY "}, vpp={" VPP_KEY "} and "
                "use_tp_pp_dp_mapping={dist.use_tp_pp_dp_mapping}",
     .fix = "For Megatron, set ddp.megatron_fsdp_version=1."},
    {.id = "v2-loss", .kind = PT_UPSTREAM_LIMIT, .broken = v2_loss,
     .keys = "model.calculate_per_token_loss ddp.megatron_fsdp_version",
     .message = "Megatron's FSDP v2 refuses model.calculate_per_token_loss",
     .fix = "For Megatron, remove it, or set ddp.megatron_fsdp_version=1."},
    {.id = "v2-loss", .kind = PT_UPSTREAM_LIMIT, .broken = v2_loss_scale,
     .keys = "optimizer.loss_scale mixed_precision.loss_scale ddp.megatron_fsdp_version",
     .message = "Megatron's FSDP v2 refuses a loss scale of {optimizer.loss_scale}",
     .fix = "For Megatron, remove loss_scale, or set ddp.megatron_fsdp_version=1."},
    {.id = "v2-optimizer", .kind = PT_UPSTREAM_LIMIT, .broken = v2_optimizer,
     .keys = "optimizer.optimizer_cpu_offload optimizer.use_layer_wise_distributed_optimizer "
             "ddp.megatron_fsdp_version",
     .message = "Megatron's FSDP v2 has no offloaded or layer-wise optimizer: {*}",
     .fix = "For Megatron, remove it, or use the distributed optimizer in place of FSDP."},
    {.id = "v2-quant", .kind = PT_UPSTREAM_LIMIT, .broken = v2_quantised,
     .keys = QUANTISED_KEYS " ddp.megatron_fsdp_version",
     .message = "Megatron's FSDP v2 has no FP8 or FP4: {*}",
     .fix = "For Megatron, set ddp.megatron_fsdp_version=1."},
    {.id = "v2-knobs", .kind = PT_UPSTREAM_LIMIT, .broken = v2_knobs,
     .keys = "ddp.num_buckets ddp.delay_wgrad_compute ddp.suggested_communication_unit_size "
             "ddp.fsdp_manual_registration ddp.fsdp_db_use_persist_buf_on_alloc_fail "
             "ddp.megatron_fsdp_use_decoupled_grad "
             "ddp.megatron_fsdp_enable_fine_grained_param_gather "
             "ddp.megatron_fsdp_max_pool_double_buffer ddp.disable_symmetric_registration "
             "ddp.nccl_ub ddp.megatron_fsdp_version",
     .message = "Megatron refuses tuning keys of FSDP v1 under v2: {*}",
     .fix = "For Megatron, remove the tuning keys: ptrain ignores them."},
    {.id = "v1-order", .kind = PT_UPSTREAM_LIMIT, .broken = v1_order,
     .keys = "dist.use_tp_pp_dp_mapping ddp.use_megatron_fsdp",
     .message = "Megatron's FSDP v1 refuses dist.use_tp_pp_dp_mapping",
     .fix = "For Megatron, remove it: it only changes which ranks are neighbours."},
    {.id = "v1-order", .kind = PT_UPSTREAM_LIMIT, .broken = v1_one_connection,
     .keys = "env_vars." CONNECTIONS " ddp.use_megatron_fsdp",
     .message = "Megatron's FSDP v1 refuses " CONNECTIONS "=1, under which gathers wait for "
                "kernels",
     .fix = "For Megatron, remove it from the environment and from env_vars."},
    {.id = "v1-ub", .kind = PT_UPSTREAM_LIMIT, .broken = v1_buffers,
     .keys = "ddp.fsdp_manual_registration ddp.nccl_ub ddp.fsdp_double_buffer",
     .message = "Megatron's manual registration needs nccl_ub, which needs fsdp_double_buffer; "
                "it has {*}",
     .fix = "For Megatron, turn on what is missing, or remove these keys: ptrain ignores them."},

    {.id = "v2-checkpoint", .kind = PT_UPSTREAM_LIMIT, .broken = v2_checkpoint,
     .keys = SAVE_KEY " " LOAD_KEY " " PRETRAINED_KEY " ddp.megatron_fsdp_version",
     .message = "Megatron's FSDP v2 can neither save nor load: {*}",
     .fix = "For Megatron, set ddp.megatron_fsdp_version=1."},
    {.id = "v1-format", .kind = PT_UPSTREAM_LIMIT, .broken = v1_other_format,
     .keys = FORMAT_KEY " " SAVE_KEY " " LOAD_KEY " ddp.use_megatron_fsdp",
     .message = "Megatron's FSDP v1 saves and loads only the format fsdp_dtensor",
     .fix = "For Megatron, set " FORMAT_KEY "=fsdp_dtensor: ptrain has one format, and ignores "
            "it."},
    {.id = "v1-format", .kind = PT_UPSTREAM_LIMIT, .broken = v1_format_alone,
     .keys = FORMAT_KEY " ddp.use_megatron_fsdp",
     .message = "Megatron refuses the format fsdp_dtensor without FSDP",
     .fix = "For Megatron, remove " FORMAT_KEY ": ptrain has one format, and ignores it."},
    {.id = "v1-hash", .kind = PT_UPSTREAM_LIMIT, .broken = v1_hash,
     .keys = HASH_KEY " ddp.data_parallel_sharding_strategy",
     .message = "Megatron's FSDP v1 cannot compare the weights of replicas under "
                "optim_grads_params",
     .fix = "For Megatron, remove " HASH_KEY "."},
    {0},
};
/* clang-format on */
