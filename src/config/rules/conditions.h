/* The conditions that a rule shares with one of the limits that only Megatron has. */
#pragma once

#include "config/rules/terms.h"

/* The router. */
#define FUNCTION_KEY "model.moe_router_score_function"
#define BIAS_KEY "model.moe_router_enable_expert_bias"

/* CUDA graphs and recomputation. */
#define GRAPHS(impl) (GET("model.cuda_graph_impl") == (impl))
#define RECOMPUTES(granularity) (GET("model.recompute_granularity") == (granularity))
#define HOLDS(key, bits) (((int)GET(key) & (bits)) != 0)
#define SCOPE(bits) HOLDS("model.cuda_graph_modules", bits)
#define BLOCK_SCOPES (~(PT_WHOLE_LAYER_SCOPE | PT_ITERATION_SCOPE))
#define MOE_PART_SCOPES (PT_ROUTER_SCOPE | PT_PREPROCESS_SCOPE)

static inline bool scope_contradicts(pt_settings *s)
{
    return GRAPHS(PT_ITERATION_GRAPH) ? SCOPE(BLOCK_SCOPES)
                                      : !GRAPHS(PT_NO_GRAPHS) && SCOPE(PT_ITERATION_SCOPE);
}

static inline bool scope_counts(pt_settings *s)
{
    return !GRAPHS(PT_NO_GRAPHS) && !scope_contradicts(s);
}

static inline bool scope_absent(pt_settings *s)
{
    return scope_counts(s) && ((SCOPE(PT_MAMBA_MODULE) && !ON("has_mamba")) ||
                               (SCOPE(PT_MOE_MODULE | MOE_PART_SCOPES) && !MOE));
}

static inline bool moe_scopes_clash(pt_settings *s)
{
    return scope_counts(s) && !scope_absent(s) &&
           (SCOPE(PT_ROUTER_SCOPE) ? SCOPE(PT_MOE_MODULE) : SCOPE(PT_PREPROCESS_SCOPE));
}

static inline bool new_rows_frozen(pt_settings *s)
{
    return ON("model.imported_vocab_size") && ON("peft.enabled") &&
           IS_SET("checkpoint.pretrained_model");
}

static inline bool selective_counted(pt_settings *s)
{
    return RECOMPUTES(PT_SELECTIVE_RECOMPUTE) && WRITTEN("model.recompute_num_layers");
}

/* The schedule. */

static inline bool decay_not_constant(pt_settings *s)
{
    return GET("scheduler.weight_decay_incr_style") == PT_CONSTANT &&
           GET("scheduler.start_weight_decay") != GET("scheduler.end_weight_decay");
}

/* The optimizer. */
#define OFFLOAD ON("optimizer.optimizer_cpu_offload")

/* The types of the optimizer's state. */
#define MASTER_KEY "optimizer.main_params_dtype"
#define MOMENT_KEYS "optimizer.exp_avg_dtype optimizer.exp_avg_sq_dtype"

/* FP8 and FP4. */
#define RECIPE GET("narrow.recipe")
#define KEEPS_ENDS ON("model.first_last_layers_bf16")
#define AT_START GET("model.num_layers_at_start_in_bf16")
#define AT_END GET("model.num_layers_at_end_in_bf16")
#define END_KEYS                                                                                   \
    "model.first_last_layers_bf16 model.num_layers_at_start_in_bf16 "                              \
    "model.num_layers_at_end_in_bf16 mixed_precision.first_last_layers_bf16"
#define GATHER_KEYS                                                                                \
    "mixed_precision.fp8_param_gather mixed_precision.fp4_param_gather ddp.fp8_param_gather "      \
    "ddp.fp4_param_gather model.fp8_param model.fp4_param"
#define GATHERS (ON("ddp.fp8_param_gather") || ON("ddp.fp4_param_gather"))

static inline bool gather_without_format(pt_settings *s)
{
    return (ON("ddp.fp8_param_gather") && !ON("model.fp8")) ||
           (ON("ddp.fp4_param_gather") && !ON("model.fp4"));
}

static inline bool nothing_to_gather(pt_settings *s)
{
    return GATHERS && !gather_without_format(s) && !ON("narrow.param_gather");
}

/* Data parallelism. */
#define ONE_ROUNDING_KEY "ddp.reduce_scatter_with_fp32_accumulation"

static inline bool version_unknown(pt_settings *s)
{
    return GET("ddp.megatron_fsdp_version") != 1 && GET("ddp.megatron_fsdp_version") != 2;
}

/* Checkpoints. */
#define SAVE_KEY "checkpoint.save"
#define LOAD_KEY "checkpoint.load"
#define PRETRAINED_KEY "checkpoint.pretrained_checkpoint"
#define HASH_KEY "train.check_weight_hash_across_dp_replicas_interval"
#define SAVES IS_SET(SAVE_KEY)
#define RESUMES (SAVES || IS_SET(LOAD_KEY))
#define SHARDS_WEIGHTS (GET("ddp.inner") == PT_OPTIM_GRADS_PARAMS)
