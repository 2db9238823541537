/* Rules on CUDA graphs and on recomputation. */
#include "config/rules/conditions.h"
#include "config/yaml/scalar.h"

#define PART(bits) HOLDS("model.recompute_modules", bits)
#define CAPACITY_KEYS "model.moe_expert_capacity_factor model.moe_pad_expert_input_to_capacity"
#define PAD_FIX                                                                                    \
    "Set model.moe_expert_capacity_factor (1 is an even share) and "                               \
    "model.moe_pad_expert_input_to_capacity=true, which drops tokens. To stay dropless, set "
#define DROPLESS_SCOPE "model.cuda_graph_modules=[attn,mlp], adding mamba for any Mamba layers."

static bool recomputed_part_absent(pt_settings *s)
{
    return RECOMPUTES(PT_SELECTIVE_RECOMPUTE) &&
           (!ON("model.recompute_modules") ||
            (PART(PT_MOE_MODULE | PT_EXPERT_ACTIVATION_PART) && !MOE) ||
            (PART(PT_MLP_MODULE) && !ON("has_mlp")) ||
            (PART(PT_CORE_ATTENTION_MODULE) && !ON("has_attention")));
}

static bool offload_unlike_megatrons(pt_settings *s)
{
    const pt_node *count = pt_settings_leaf(s, "model.cpu_offloading_num_layers");
    double n_layers = 0;
    if (count && count->kind == PT_SCALAR)
        pt_scalar_number(count->text, &n_layers);
    return SAYS("model.cpu_offloading") &&
           (PP > 1 || ON("model.recompute_granularity") || ON("model.graphed_modules") ||
            n_layers >= GET("model.num_layers"));
}

/* clang-format off */
WHEN(graph_flags, ON("model.enable_cuda_graph") != ON("model.external_cuda_graph"))
WHEN(two_graph_flags, ON("model.enable_cuda_graph") && ON("model.external_cuda_graph"))
WHEN(iteration_as_scope, GRAPHS(PT_ITERATION_GRAPH) && SCOPE(PT_ITERATION_SCOPE))
WHEN(scope_unused, GRAPHS(PT_NO_GRAPHS) && SCOPE(BLOCK_SCOPES | PT_ITERATION_SCOPE))
WHEN(moe_part_scope, scope_counts(s) && SCOPE(MOE_PART_SCOPES) && !scope_absent(s) && !moe_scopes_clash(s))
WHEN(host_sizes_dispatch, MOE && !ON("model.moe.pads_to_capacity"))
WHEN(dispatch_in_iteration, GRAPHS(PT_ITERATION_GRAPH) && host_sizes_dispatch(s))
WHEN(dispatch_in_block, HOLDS("model.graphed_modules", PT_MOE_MODULE) && host_sizes_dispatch(s))
WHEN(loss_check_captured, GRAPHS(PT_ITERATION_GRAPH) && ON("rerun_state_machine.check_for_nan_in_loss"))
WHEN(grad_check_captured, GRAPHS(PT_ITERATION_GRAPH) && ON("ddp.check_for_nan_in_grad") && !FSDP_V(2))

WHEN(part_unsupported, RECOMPUTES(PT_SELECTIVE_RECOMPUTE) && PART(PT_UNSUPPORTED_PARTS))
WHEN(method_unused, !RECOMPUTES(PT_FULL_RECOMPUTE) && !selective_counted(s) &&
     (WRITTEN("model.recompute_method") || WRITTEN("model.recompute_num_layers")))
/* Saved files carry the default list. */
WHEN(modules_unused, !RECOMPUTES(PT_SELECTIVE_RECOMPUTE) &&
     PART(~PT_CORE_ATTENTION_MODULE))

const pt_rule pt_graph_rules[] = {
    {.id = "graph-legacy", .kind = PT_WARN, .broken = graph_flags,
     .keys = "model.enable_cuda_graph model.external_cuda_graph model.cuda_graph_impl",
     .message = "enable_cuda_graph and external_cuda_graph are older spellings; "
                "model.cuda_graph_impl is {model.cuda_graph_impl}",
     .fix = "Remove the older key, and write model.cuda_graph_impl={model.cuda_graph_impl}."},
    {.id = "graph-legacy", .kind = PT_WARN, .broken = iteration_as_scope,
     .keys = "model.cuda_graph_modules model.cuda_graph_scope model.cuda_graph_impl",
     .message = "the scope full_iteration is the older spelling of "
                "model.cuda_graph_impl=full_iteration",
     .fix = "Remove the scope, and write model.cuda_graph_impl=full_iteration."},
    {.id = "graph-flags", .kind = PT_REFUSE, .broken = two_graph_flags,
     .keys = "model.enable_cuda_graph model.external_cuda_graph",
     .message = "two kinds of CUDA graph are asked for: {*}",
     .fix = "Remove both, and set model.cuda_graph_impl."},
    {.id = "graph-scope", .kind = PT_REFUSE, .broken = scope_contradicts,
     .keys = "model.cuda_graph_modules model.cuda_graph_scope model.cuda_graph_impl",
     .message = "the scope {model.cuda_graph_modules} contradicts "
                "model.cuda_graph_impl={model.cuda_graph_impl}",
     .fix = "Use full_iteration with no scope, or transformer_engine with attn, mlp or moe."},
    {.id = "graph-off", .kind = PT_WARN, .broken = scope_unused,
     .keys = "model.cuda_graph_modules model.cuda_graph_scope model.cuda_graph_impl",
     .message = "CUDA graphs are off, so the scope {model.cuda_graph_modules} has no effect",
     .fix = "Set model.cuda_graph_impl, or remove the scope."},
    {.id = "graph-moe-part", .kind = PT_WARN, .broken = moe_part_scope,
     .keys = "model.cuda_graph_modules model.cuda_graph_scope",
     .message = "of {model.cuda_graph_modules}, moe_router and moe_preprocess get no CUDA graph "
                "of their own",
     .fix = "Remove them, or capture the whole of an expert layer with moe."},
    {.id = "graph-moe", .kind = PT_REFUSE, .broken = dispatch_in_iteration,
     .keys = "model.cuda_graph_impl " CAPACITY_KEYS,
     .message = "the host sizes the experts' all-to-all unless it is padded, so a full_iteration "
                "CUDA graph cannot capture it",
     .fix = PAD_FIX "model.cuda_graph_impl=transformer_engine and " DROPLESS_SCOPE},
    {.id = "graph-moe", .kind = PT_REFUSE, .broken = dispatch_in_block,
     .keys = "model.cuda_graph_impl model.cuda_graph_modules model.cuda_graph_scope "
             CAPACITY_KEYS,
     .message = "the host sizes the experts' all-to-all unless it is padded, so the scope "
                "{model.cuda_graph_modules} of model.cuda_graph_impl={model.cuda_graph_impl} "
                "cannot capture it",
     .fix = PAD_FIX DROPLESS_SCOPE},
    {.id = "graph-nan", .kind = PT_REFUSE, .broken = loss_check_captured,
     .keys = "rerun_state_machine.check_for_nan_in_loss model.cuda_graph_impl",
     .message = "the host's check for a non-finite loss cannot be captured in a full_iteration "
                "CUDA graph",
     .fix = "Set rerun_state_machine.check_for_nan_in_loss=false. Such an update is then skipped "
            "on the device, and reported."},
    {.id = "graph-nan-grad", .kind = PT_REFUSE, .broken = grad_check_captured,
     .keys = "ddp.check_for_nan_in_grad model.cuda_graph_impl",
     .message = "the host's check for a non-finite gradient cannot be captured in a "
                "full_iteration CUDA graph",
     .fix = "Set ddp.check_for_nan_in_grad=false. Such an update is then skipped on the device, "
            "and reported."},

    {.id = "offload-layers", .kind = PT_REFUSE, .broken = offload_unlike_megatrons,
     .keys = "model.cpu_offloading model.cpu_offloading_num_layers " PP_KEY " "
             "model.recompute_granularity model.cuda_graph_impl",
     .message = "ptrain offloads no activations, and Megatron none with a pipeline, "
                "recomputation, graphs of layers, or from every layer: {*}",
     .fix = "Remove the cpu_offloading keys. model.recompute_granularity also saves that memory."},
    {.id = "recompute-modules", .kind = PT_REFUSE, .broken = part_unsupported,
     .keys = "model.recompute_modules model.recompute_granularity",
     .message = "of {model.recompute_modules}, ptrain cannot recompute shared_experts or "
                "mla_up_proj alone",
     .fix = "Name moe, which covers the shared experts, or core_attn, layernorm or mlp; or set "
            "model.recompute_granularity=full."},
    {.id = "recompute-unused", .kind = PT_WARN, .broken = method_unused,
     .keys = "model.recompute_method model.recompute_num_layers model.recompute_granularity",
     .message = "a method or a number of layers has no effect without full recomputation: {*}",
     .fix = "Set model.recompute_granularity=full, or remove them."},
    {.id = "recompute-unused", .kind = PT_WARN, .broken = modules_unused,
     .keys = "model.recompute_modules model.recompute_granularity",
     .message = "the list {model.recompute_modules} has no effect without selective recomputation",
     .fix = "Set model.recompute_granularity=selective, or remove model.recompute_modules."},
    {.id = "recompute-unused", .kind = PT_WARN, .broken = recomputed_part_absent,
     .keys = "model.recompute_modules model.recompute_granularity",
     .message = "the list {model.recompute_modules} to recompute is empty, or names a part that "
                "this model does not have",
     .fix = "Name core_attn, layernorm, mlp or moe in model.recompute_modules, as far as the "
            "model has them."},
    {0},
};
/* clang-format on */
