/* How the routing ops divide their workspaces. With a null base, only `bytes` is of use. */
#pragma once

#include "device/routing_math.h"

static inline void *pt_workspace_take(void *base, int64_t *used_bytes, int64_t bytes)
{
    *used_bytes += bytes;
    return pt_offset(base, *used_bytes - bytes);
}

/* Forward, the CPU lists each row's favourites by logit, and a GPU counts them in integers. */
static inline int64_t pt_workspace_route_bytes(const pt_route_op *op)
{
    if (!op->demand.rows)
        return 0;
    return 4 *
           pt_max(op->logits.rows * op->routing.top_k, op->sequences.n_sequences * op->logits.cols);
}

typedef struct {
    pt_router_sums *penalties; /* One for each row. */
    float *total_demand;       /* [expert], summed over all sequences. */
    int32_t *load;             /* [expert], counted over this op's rows. */
    int64_t bytes;
} pt_route_backward_work;

static inline pt_route_backward_work pt_workspace_route_backward(const pt_route_op *op, void *base)
{
    pt_route_backward_work work;
    work.bytes = 0;
    work.penalties = (pt_router_sums *)pt_workspace_take(
        base, &work.bytes, op->logits.rows * (int64_t)sizeof(pt_router_sums));
    work.total_demand = (float *)pt_workspace_take(base, &work.bytes, op->logits.cols * 4);
    work.load = (int32_t *)pt_workspace_take(base, &work.bytes, op->logits.cols * 4);
    return work;
}

enum { PT_TOKENS_A_MARK = 32 };

/* Which of a run of tokens an expert takes, a bit each, and how many it takes before them. */
typedef struct {
    uint32_t tokens;
    int32_t n_before;
} pt_sort_mark;

typedef struct {
    uint64_t *claims;       /* Every choice, grouped by expert. Only where weights decide. */
    uint64_t *least_claims; /* With those, the least claim that each expert accepts. */
    int32_t *tallies;       /* For each expert. */
    int32_t *starts;        /* For each expert, and one more. */
    pt_sort_mark *marks;    /* [expert][n_marks]. Only a GPU uses them. */
    int64_t n_marks, bytes;
} pt_sort_work;

static inline pt_sort_work pt_workspace_sort(const pt_sort_op *op, void *base)
{
    int64_t claim_bytes = pt_sort_weighs(op) ? 8 : 0, n_experts = op->n_experts;
    pt_sort_work work;
    work.bytes = 0;
    work.n_marks = pt_ceil_div(op->n_tokens, PT_TOKENS_A_MARK);
    work.claims =
        (uint64_t *)pt_workspace_take(base, &work.bytes, op->n_tokens * op->top_k * claim_bytes);
    work.least_claims = (uint64_t *)pt_workspace_take(base, &work.bytes, n_experts * claim_bytes);
    work.marks = (pt_sort_mark *)pt_workspace_take(base, &work.bytes, n_experts * work.n_marks * 8);
    work.tallies = (int32_t *)pt_workspace_take(base, &work.bytes, n_experts * 4);
    work.starts = (int32_t *)pt_workspace_take(base, &work.bytes, (n_experts + 1) * 4);
    return work;
}
