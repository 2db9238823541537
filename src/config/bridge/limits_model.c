/* Limits that only Megatron has, on the model, CUDA graphs, recomputation and the schedule. */
#include "config/rules/conditions.h"

static bool recomputed_in_graph(pt_settings *s, int part, int block)
{
    return HOLDS("model.recomputed_modules", part) &&
           (GRAPHS(PT_ITERATION_GRAPH) || HOLDS("model.graphed_modules", block));
}

static bool dropout_recomputed_in_graph(pt_settings *s)
{
    return (recomputed_in_graph(s, PT_CORE_ATTENTION_MODULE, PT_ATTENTION_MODULE) &&
            ON("model.attention_dropout")) ||
           ((recomputed_in_graph(s, PT_MLP_MODULE, PT_MLP_MODULE) ||
             recomputed_in_graph(s, PT_MOE_MODULE, PT_MOE_MODULE)) &&
            ON("model.hidden_dropout"));
}

/* clang-format off */
WHEN(sequence_shorter, SEQUENCE < GET("model.seq_length"))
WHEN(softmax_biased, ON("model.moe.has_expert_bias") && GET(FUNCTION_KEY) == PT_SOFTMAX)
WHEN(local_graphs, GRAPHS(PT_LOCAL_GRAPHS))
WHEN(no_rng_tracker, !GRAPHS(PT_NO_GRAPHS) && !ON("model.use_te_rng_tracker") && !ON("rng.te_rng_tracker"))
WHEN(bf16_grads_captured, FSDP_V(2) && ON("optimizer.optimizer_cuda_graph") &&
     GET_OR("ddp.megatron_fsdp_main_grads_dtype", GET("precision.weights")) !=
     GET("ddp.megatron_fsdp_main_params_dtype"))
WHEN(layers_recomputed_in_graphs, RECOMPUTES(PT_FULL_RECOMPUTE) &&
     (GRAPHS(PT_LOCAL_GRAPHS) || GRAPHS(PT_ENGINE_GRAPHS)))
WHEN(full_unspecified, RECOMPUTES(PT_FULL_RECOMPUTE) &&
     !(WRITTEN("model.recompute_method") && WRITTEN("model.recompute_num_layers")))
WHEN(experts_recomputed_twice, RECOMPUTES(PT_FULL_RECOMPUTE) && ON("model.moe_layer_recompute") && MOE)
WHEN(max_steps_short, IS_SET("scheduler.max_steps") &&
     GET("scheduler.max_steps") < GET("train.train_iters"))
WHEN(decay_falls, !decay_not_constant(s) &&
     GET("scheduler.start_weight_decay") > GET("scheduler.end_weight_decay"))
WHEN(split_unused, IS_SET("dataset.blend_per_split") && WRITTEN("dataset.split"))

const pt_rule pt_model_limits[] = {
    {"seq-match", PT_UPSTREAM_LIMIT, sequence_shorter, "dataset.seq_length model.seq_length",
     "Megatron refuses samples of {dataset.seq_length} tokens for a model of {model.seq_length}",
     "For Megatron, set model.seq_length={dataset.seq_length}, the length that ptrain trains."},

    {"moe-bias", PT_UPSTREAM_LIMIT, softmax_biased, BIAS_KEY " " FUNCTION_KEY,
     "Megatron refuses an expert bias with softmax scores",
     "For Megatron, set " FUNCTION_KEY "=sigmoid, or remove the bias."},

    {"graph-local", PT_UPSTREAM_LIMIT, local_graphs, "model.cuda_graph_impl model.enable_cuda_graph",
     "Megatron-Bridge refuses local CUDA graphs of single layers",
     "For Megatron, set model.cuda_graph_impl=transformer_engine, which is the same in ptrain."},
    {"graph-moe-scope", PT_UPSTREAM_LIMIT, scope_absent,
     "model.cuda_graph_modules model.cuda_graph_scope",
     "Megatron refuses the scope {model.cuda_graph_modules}, which names layers that this model "
     "does not have",
     "For Megatron, name only attn, mlp and, with experts, moe."},
    {"graph-moe-scope", PT_UPSTREAM_LIMIT, moe_scopes_clash,
     "model.cuda_graph_modules model.cuda_graph_scope",
     "Megatron refuses {model.cuda_graph_modules}: moe_router excludes moe, and moe_preprocess needs "
     "moe_router",
     "For Megatron, remove moe_router and moe_preprocess, which get no graph of their own in ptrain."},
    {"graph-rng", PT_UPSTREAM_LIMIT, no_rng_tracker,
     "model.cuda_graph_impl rng.te_rng_tracker model.use_te_rng_tracker",
     "Megatron's {model.cuda_graph_impl} CUDA graphs need its RNG tracker",
     "For Megatron, set rng.te_rng_tracker=true."},
    {"graph-optimizer", PT_UPSTREAM_LIMIT, bf16_grads_captured,
     "optimizer.optimizer_cuda_graph ddp.megatron_fsdp_main_grads_dtype",
     "Megatron's FSDP v2 cannot capture a step with {ddp.megatron_fsdp_main_params_dtype} main weights "
     "and main gradients that are {ddp.megatron_fsdp_main_grads_dtype}; unset, they are "
     "{precision.weights} there",
     "For Megatron, set ddp.megatron_fsdp_main_grads_dtype={ddp.megatron_fsdp_main_params_dtype}."},
    {"graph-recompute", PT_UPSTREAM_LIMIT, layers_recomputed_in_graphs,
     "model.recompute_granularity model.cuda_graph_impl",
     "Megatron refuses full recomputation with {model.cuda_graph_impl} graphs of single layers",
     "For Megatron, set model.cuda_graph_impl=full_iteration, or recompute selectively."},
    {"graph-recompute", PT_UPSTREAM_LIMIT, dropout_recomputed_in_graph,
     "model.recompute_modules model.recompute_granularity model.cuda_graph_impl "
     "model.attention_dropout model.hidden_dropout",
     "Megatron cannot capture the dropout of the recomputed {model.recompute_modules}",
     "For Megatron, set model.attention_dropout and model.hidden_dropout to 0."},
    {"recompute", PT_UPSTREAM_LIMIT, full_unspecified,
     "model.recompute_granularity model.recompute_method model.recompute_num_layers",
     "Megatron's full recomputation needs both a method and a number of layers",
     "For Megatron, write model.recompute_method={model.recompute_method} and "
     "model.recompute_num_layers={model.recompute_num_layers}, which ptrain uses."},
    {"recompute", PT_UPSTREAM_LIMIT, selective_counted,
     "model.recompute_num_layers model.recompute_granularity",
     "Megatron refuses a number of layers under selective recomputation, which covers them all",
     "For Megatron, remove model.recompute_num_layers, or set model.recompute_granularity=full."},
    {"recompute", PT_UPSTREAM_LIMIT, experts_recomputed_twice,
     "model.moe_layer_recompute model.recompute_granularity",
     "Megatron refuses model.moe_layer_recompute under full recomputation, which covers the experts",
     "For Megatron, remove model.moe_layer_recompute."},

    {"max-steps", PT_UPSTREAM_LIMIT, max_steps_short, "scheduler.max_steps train.train_iters",
     "Megatron refuses a schedule of {scheduler.max_steps} updates for a run of {train.train_iters}",
     "For Megatron, set scheduler.max_steps to at least {train.train_iters}."},
    {"wd-order", PT_UPSTREAM_LIMIT, decay_falls,
     "scheduler.start_weight_decay scheduler.end_weight_decay",
     "Megatron refuses a weight decay that falls, from {scheduler.start_weight_decay} to "
     "{scheduler.end_weight_decay}",
     "For Megatron, set scheduler.end_weight_decay to at least {scheduler.start_weight_decay}."},
    {"blend-split", PT_UPSTREAM_LIMIT, split_unused, "dataset.split dataset.blend_per_split",
     "Megatron refuses dataset.split beside dataset.blend_per_split, where it has no effect",
     "For Megatron, set dataset.split=null."},
    {0},
};
/* clang-format on */
