/* Chooses the actions that CUDA graphs capture. A graph changes how actions are queued, and never
 * the list. */
#include "plan/phases.h"

static bool has_own_graph(const pt_plan *plan, const pt_action *action)
{
    return pt_action_is_pass(action) && (plan->model.blocks[action->pass.block].type->module &
                                         plan->config->model.graphed_modules);
}

void pt_plan_graphs(pt_arena *arena, const pt_plan *plan, pt_action_list *list)
{
    for (int i = 0; i < list->n_actions; i++) {
        if (has_own_graph(plan, &list->actions[i]))
            *PT_PUSH(arena, list->graphs, list->n_graphs) = (pt_span){.first = i, .end = i + 1};
        if (list->actions[i].kind != PT_JOIN)
            continue;
        if (plan->config->model.cuda_graph_impl == PT_ITERATION_GRAPH)
            *PT_PUSH(arena, list->graphs, list->n_graphs) = (pt_span){.first = 0, .end = i + 1};
        if (plan->config->optimizer.optimizer_cuda_graph)
            *PT_PUSH(arena, list->graphs, list->n_graphs) =
                (pt_span){.first = i + 1, .end = list->n_actions};
    }
}
