/* Limits that only Megatron has, on the model, CUDA graphs, recomputation and the schedule. */
#include "config/rules/conditions.h"
#include "config/yaml/scalar.h"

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

static bool period_uneven(pt_settings *s)
{
    const pt_node *written = pt_settings_read(s, NO_ROPE_KEY)->written;
    double period = 0;
    return written && written->kind == PT_SCALAR && pt_scalar_number(written->text, &period) &&
           period >= 1 && !pt_divides(period, GET("model.num_layers"));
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
    {.id = "seq-match", .kind = PT_UPSTREAM_LIMIT, .broken = sequence_shorter,
     .keys = "dataset.seq_length model.seq_length",
     .message = "Megatron refuses samples of {dataset.seq_length} tokens for a model of "
                "{model.seq_length}",
     .fix = "For Megatron, set model.seq_length={dataset.seq_length}, the length that ptrain "
            "trains."},
    {.id = "rope-period", .kind = PT_UPSTREAM_LIMIT, .broken = period_uneven,
     .keys = NO_ROPE_KEY " model.num_layers",
     .message = "Megatron refuses a " NO_ROPE_KEY " of {" NO_ROPE_KEY "} that does not divide "
                "{model.num_layers} layers",
     .fix = "For Megatron, write it as a list, with a 1 for each layer without RoPE."},
    {.id = "moe-bias", .kind = PT_UPSTREAM_LIMIT, .broken = softmax_biased,
     .keys = BIAS_KEY " " FUNCTION_KEY,
     .message = "Megatron refuses an expert bias with softmax scores",
     .fix = "For Megatron, set " FUNCTION_KEY "=sigmoid, or remove the bias."},

    {.id = "graph-local", .kind = PT_UPSTREAM_LIMIT, .broken = local_graphs,
     .keys = "model.cuda_graph_impl model.enable_cuda_graph",
     .message = "Megatron-Bridge refuses local CUDA graphs of single layers",
     .fix = "For Megatron, set model.cuda_graph_impl=transformer_engine, which is the same in "
            "ptrain."},
    {.id = "graph-moe-scope", .kind = PT_UPSTREAM_LIMIT, .broken = scope_absent,
     .keys = "model.cuda_graph_modules model.cuda_graph_scope",
     .message = "Megatron refuses the scope {model.cuda_graph_modules}, which names layers that "
                "this model does not have",
     .fix = "For Megatron, name only attn, mlp and, with such layers, moe or mamba."},
    {.id = "graph-moe-scope", .kind = PT_UPSTREAM_LIMIT, .broken = moe_scopes_clash,
     .keys = "model.cuda_graph_modules model.cuda_graph_scope",
     .message = "Megatron refuses {model.cuda_graph_modules}: moe_router excludes moe, and "
                "moe_preprocess needs moe_router",
     .fix = "For Megatron, remove moe_router and moe_preprocess, which get no graph of their own "
            "in ptrain."},
    {.id = "graph-rng", .kind = PT_UPSTREAM_LIMIT, .broken = no_rng_tracker,
     .keys = "model.cuda_graph_impl rng.te_rng_tracker model.use_te_rng_tracker",
     .message = "Megatron's {model.cuda_graph_impl} CUDA graphs need its RNG tracker",
     .fix = "For Megatron, set rng.te_rng_tracker=true."},
    {.id = "graph-optimizer", .kind = PT_UPSTREAM_LIMIT, .broken = bf16_grads_captured,
     .keys = "optimizer.optimizer_cuda_graph ddp.megatron_fsdp_main_grads_dtype",
     .message = "Megatron's FSDP v2 cannot capture a step with "
                "{ddp.megatron_fsdp_main_params_dtype} main weights and main gradients that are "
                "{ddp.megatron_fsdp_main_grads_dtype}; unset, they are {precision.weights} there",
     .fix = "For Megatron, set "
            "ddp.megatron_fsdp_main_grads_dtype={ddp.megatron_fsdp_main_params_dtype}."},
    {.id = "graph-recompute", .kind = PT_UPSTREAM_LIMIT, .broken = layers_recomputed_in_graphs,
     .keys = "model.recompute_granularity model.cuda_graph_impl",
     .message = "Megatron refuses full recomputation with {model.cuda_graph_impl} graphs of "
                "single layers",
     .fix = "For Megatron, set model.cuda_graph_impl=full_iteration, or recompute selectively."},
    {.id = "graph-recompute", .kind = PT_UPSTREAM_LIMIT, .broken = dropout_recomputed_in_graph,
     .keys = "model.recompute_modules model.recompute_granularity model.cuda_graph_impl "
             "model.attention_dropout model.hidden_dropout",
     .message = "Megatron cannot capture the dropout of the recomputed {model.recompute_modules}",
     .fix = "For Megatron, set model.attention_dropout and model.hidden_dropout to 0."},
    {.id = "recompute", .kind = PT_UPSTREAM_LIMIT, .broken = full_unspecified,
     .keys = "model.recompute_granularity model.recompute_method model.recompute_num_layers",
     .message = "Megatron's full recomputation needs both a method and a number of layers",
     .fix = "For Megatron, write model.recompute_method={model.recompute_method} and "
            "model.recompute_num_layers={model.recompute_num_layers}, which ptrain uses."},
    {.id = "recompute", .kind = PT_UPSTREAM_LIMIT, .broken = selective_counted,
     .keys = "model.recompute_num_layers model.recompute_granularity",
     .message = "Megatron refuses a number of layers under selective recomputation, which covers "
                "them all",
     .fix = "For Megatron, remove model.recompute_num_layers, or set "
            "model.recompute_granularity=full."},
    {.id = "recompute", .kind = PT_UPSTREAM_LIMIT, .broken = experts_recomputed_twice,
     .keys = "model.moe_layer_recompute model.recompute_granularity",
     .message = "Megatron refuses model.moe_layer_recompute under full recomputation, which "
                "covers the experts",
     .fix = "For Megatron, remove model.moe_layer_recompute."},

    {.id = "max-steps", .kind = PT_UPSTREAM_LIMIT, .broken = max_steps_short,
     .keys = "scheduler.max_steps train.train_iters",
     .message = "Megatron refuses a schedule of {scheduler.max_steps} updates for a run of "
                "{train.train_iters}",
     .fix = "For Megatron, set scheduler.max_steps to at least {train.train_iters}."},
    {.id = "wd-order", .kind = PT_UPSTREAM_LIMIT, .broken = decay_falls,
     .keys = "scheduler.start_weight_decay scheduler.end_weight_decay",
     .message = "Megatron refuses a weight decay that falls, from {scheduler.start_weight_decay} "
                "to {scheduler.end_weight_decay}",
     .fix = "For Megatron, set scheduler.end_weight_decay to at least "
            "{scheduler.start_weight_decay}."},
    {.id = "blend-split", .kind = PT_UPSTREAM_LIMIT, .broken = split_unused,
     .keys = "dataset.split dataset.blend_per_split",
     .message = "Megatron refuses dataset.split beside dataset.blend_per_split, where it has no "
                "effect",
     .fix = "For Megatron, set dataset.split=null."},
    {0},
};
/* clang-format on */
