/* The counts of microbatches that a batch of packed examples may take. Memory is planned for a list
 * of each count, so beyond the first few they are spaced out. */
#include "base/count.h"
#include "plan/plan.h"

enum { EVERY_COUNT_UP_TO = 32 };

/* No example is longer than seq_length, so a microbatch has room for `micro_batch_size` of any. */
int pt_plan_most_microbatches(const pt_config *config, const pt_mesh *mesh,
                              int64_t micro_batch_size, int64_t global_batch_size)
{
    int64_t n_samples = global_batch_size * pt_objective_sides(config);
    return (int)pt_ceil_div(n_samples, micro_batch_size * mesh->size[PT_DP]);
}

int64_t pt_plan_batch_size(const pt_plan *plan, const pt_action_list *list)
{
    return list->n_microbatches * list->micro_batch_size * plan->mesh.size[PT_DP];
}

/* With fewer microbatches than stages, some stage would always be idle. */
int pt_plan_fewest_microbatches(const pt_plan *plan, const pt_action_list *list)
{
    if (!plan->config->dataset.has_examples)
        return list->n_microbatches;
    return (int)pt_min(plan->mesh.size[PT_PP], list->n_microbatches);
}

int pt_plan_more_microbatches(const pt_action_list *list, int count)
{
    return (int)pt_min(count + (count < EVERY_COUNT_UP_TO ? 1 : count / 4), list->n_microbatches);
}
