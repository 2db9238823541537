/* Accumulation: each microbatch in turn goes forward through every block and back again. */
#include "plan/stages.h"

pt_schedule pt_plan_schedule(pt_arena *arena, const pt_plan *plan, const pt_action_list *list)
{
    int n_blocks = plan->model.n_blocks;
    int n_forward = list->training ? n_blocks - 1 : n_blocks;
    int n_backward = list->training ? n_blocks : 0;
    pt_schedule s = {
        .passes = PT_NEW(arena, pt_pass, (size_t)list->n_microbatches * (n_forward + n_backward))};
    for (int microbatch = 0; microbatch < list->n_microbatches; microbatch++) {
        for (int block = 0; block < n_forward; block++)
            s.passes[s.count++] = (pt_pass){PT_FORWARD, block, microbatch};
        for (int block = n_backward - 1; block >= 0; block--)
            s.passes[s.count++] = (pt_pass){PT_BACKWARD, block, microbatch};
    }
    return s;
}
