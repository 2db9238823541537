/* Routing's weights may differ by rounding between devices, but nothing that it counts may. */
#include <criterion/criterion.h>

#include "check/difference.h"

typedef struct {
    float weights[2], demand[2], counts[2];
    int32_t choices[2], rows[2], origins[2];
    uint64_t workspace[16];
} memory;

static memory want = {.weights = {0.5f, 0.5f}, .demand = {1e6f}, .counts = {1e6f}};

static bool agrees(pt_op op, memory got)
{
    pt_error err;
    op.workspace = want.workspace;
    return pt_difference_settle(&op, &got, &want, sizeof want, &err) == PT_OK;
}

Test(exact, routing_may_round_its_weights_but_not_change_a_choice_or_a_demand)
{
    pt_op op = {PT_OP_ROUTE, .route = {.logits = pt_matrix_of(NULL, PT_F32, 1, 2),
                                       .demand = pt_matrix_of(want.demand, PT_F32, 1, 2),
                                       .routing.top_k = 2,
                                       .choices = want.choices,
                                       .weights = want.weights}};
    memory got[4] = {want, want, want, want};
    got[0].weights[1] += 1e-6f;
    got[1].weights[1] += 1e-3f;
    got[2].choices[1]++;
    got[3].demand[0]++;
    for (int i = 0; i < 4; i++)
        cr_expect_eq(agrees(op, got[i]), i == 0, "change %d", i);
}

Test(exact, a_sort_may_differ_only_in_its_workspace)
{
    pt_op op = {PT_OP_SORT, .sort = {want.choices, want.weights, 1, 2, 2, 2, 1, .rows = want.rows,
                                     want.origins, want.counts}};
    memory got[4] = {want, want, want, want};
    got[0].workspace[0]++;
    got[1].rows[1]++;
    got[2].origins[1]++;
    got[3].counts[0]++;
    for (int i = 0; i < 4; i++)
        cr_expect_eq(agrees(op, got[i]), i == 0, "change %d", i);
}
