#include "exec/lengths.h"

#include "base/count.h"

/* A GPU's lengths are whole tiles, and pad a microbatch by less than a quarter beyond that. */
enum { TILE = 128, LENGTHS_AN_OCTAVE = 4 };

bool pt_lengths_are_few(const pt_executor *executor)
{
    return !executor->device->host_addressable;
}

bool pt_lengths_are_fixed(const pt_plan *plan, const pt_action_list *list)
{
    const pt_model_config *model = &plan->config->model;
    return list->training &&
           (model->graphed_modules || model->cuda_graph_impl == PT_ITERATION_GRAPH);
}

/* Each context rank takes two equal pieces, and sequence parallelism divides what it holds. */
static int64_t n_pieces(const pt_plan *plan)
{
    int cp = plan->mesh.size[PT_CP];
    int n_runs = plan->config->model.sequence_parallel ? plan->mesh.size[PT_TP] : 1;
    return (int64_t)cp * n_runs * (cp > 1 && n_runs % 2 ? 2 : 1);
}

static int64_t most_tokens(const pt_plan *plan, const pt_action_list *list)
{
    return list->micro_batch_size * plan->config->dataset.seq_length;
}

static int64_t eager_length(const pt_executor *executor, const pt_action_list *list,
                            int64_t n_tokens)
{
    int64_t unit = n_pieces(executor->plan);
    if (pt_lengths_are_few(executor)) {
        unit *= pt_ceil_div(TILE, unit);
        while (n_tokens > unit * 2 * LENGTHS_AN_OCTAVE)
            unit *= 2;
    }
    return pt_min(pt_round_up(pt_max(n_tokens, 1), unit), most_tokens(executor->plan, list));
}

int64_t pt_length_for_tokens(const pt_executor *executor, const pt_action_list *list,
                             int64_t n_tokens)
{
    return pt_lengths_are_fixed(executor->plan, list) ? most_tokens(executor->plan, list)
                                                      : eager_length(executor, list, n_tokens);
}

/* Only a graph of the whole iteration captures the head. */
int64_t pt_length_for_targets(const pt_executor *executor, const pt_action_list *list,
                              int64_t n_targets)
{
    const pt_plan *plan = executor->plan;
    int cp = plan->mesh.size[PT_CP];
    if (list->training && plan->config->model.cuda_graph_impl == PT_ITERATION_GRAPH)
        return most_tokens(plan, list) / cp;
    if (!n_targets || !pt_lengths_are_few(executor))
        return n_targets;
    return eager_length(executor, list, n_targets * cp) / cp;
}
