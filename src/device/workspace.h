/* The sizes that ops' workspaces are made of, shared by those who count them and those who use
 * them. */
#pragma once

#include "base/count.h"
#include "device/op.h"

enum {
    PT_SUM_ROWS = 32,        /* A sum down columns keeps one partial sum for this many rows. */
    PT_ATTENTION_BLOCK = 64, /* The most queries or keys that attention takes at a time. */
    PT_WIDEST_VECTOR = 16,   /* In floats. */
};

static inline int64_t pt_workspace_partial_rows(pt_matrix x)
{
    return pt_ceil_div(x.rows, PT_SUM_ROWS);
}

/* The blocks of a GPU's backward norm, each with one partial sum: up to an H100's multiprocessors
 * on any card, since the count sets the order of the sums. */
static inline int64_t pt_workspace_norm_blocks(pt_matrix x)
{
    return pt_min(pt_ceil_div(x.rows, 8), 132);
}

/* Slots of the hash table that groups the rows of x by token. */
static inline int64_t pt_workspace_token_slots(pt_matrix x)
{
    return 2 * x.rows;
}

/* A GPU groups them by sorting instead: two lists of the rows, then fp32 partial sums. */
static inline int64_t pt_workspace_sorted_token_bytes(pt_matrix x)
{
    return 2 * x.rows * 8 + x.rows / PT_SUM_ROWS * x.cols * 4;
}

/* Floats that hold the gradient of one head of q over one sequence. Blocks are cut from the first
 * key, so the queries may straddle one more than they would fill. */
static inline int64_t pt_workspace_query_floats(const pt_attention_op *op)
{
    return pt_round_up(pt_min(op->n_queries + PT_ATTENTION_BLOCK, op->n_keys), PT_ATTENTION_BLOCK) *
           pt_round_up(op->head_width, PT_WIDEST_VECTOR);
}

/* Floats that hold the gradients of one head of k and one of v over one sequence. */
static inline int64_t pt_workspace_key_floats(const pt_attention_op *op)
{
    return op->n_keys * (pt_round_up(op->head_width, PT_WIDEST_VECTOR) +
                         pt_round_up(op->value_width, PT_WIDEST_VECTOR));
}
