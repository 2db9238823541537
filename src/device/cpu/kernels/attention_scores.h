/* The scores of a block of queries against a block of keys, and the products around them.
 *
 * Scores are held with keys down and queries across. A softmax then runs down columns, needing no
 * sums across a vector, and keys and values are never transposed. */
#pragma once

#include "device/cpu/kernels/attention_blocks.h"
#include "device/cpu/kernels/functions.h"

enum { BLOCK_VECTORS = PT_ATTENTION_BLOCK / LANES, DIAGONAL_STEP = 2 * LANES };

/* What each query of a block has: a vector holds those of neighbouring queries. */
typedef struct {
    vec log_sum_exp[BLOCK_VECTORS];
    vec largest[BLOCK_VECTORS], total[BLOCK_VECTORS]; /* Forward: of the keys so far. */
    vec out_dot_dout[BLOCK_VECTORS];                  /* Backward. */
    uvec key_low[BLOCK_VECTORS], key_high[BLOCK_VECTORS], mask_origin[BLOCK_VECTORS];
    ivec first_key[BLOCK_VECTORS]; /* The first that the query sees. */
} query_stats;

static inline void find_mask_keys(const problem *p, place queries, query_stats *stats)
{
    const pt_attention_op *op = p->op;
    for (int64_t i = 0; op->mask.rate > 0 && i < queries.count; i++) {
        uint64_t key = pt_attention_row_key(op, queries.row + i, queries.head);
        stats->key_low[i / LANES][i % LANES] = (uint32_t)key;
        stats->key_high[i / LANES][i % LANES] = (uint32_t)(key >> 32);
        stats->mask_origin[i / LANES][i % LANES] =
            (uint32_t)pt_attention_mask_origin(op, queries.row + i);
    }
}

static inline void find_first_keys(const problem *p, place queries, query_stats *stats)
{
    for (int64_t i = 0; pt_attention_is_confined(p->op) && i < queries.count; i++)
        stats->first_key[i / LANES][i % LANES] = (int32_t)pt_attention_first_key(
            p->op, queries.sequence, queries.first - p->first_query + i);
}

INLINE vec mask_factor(float rate, const query_stats *stats, int64_t v, int64_t key)
{
    return vec_mask_factor(rate, stats->key_low[v], stats->key_high[v],
                           (uint32_t)key - stats->mask_origin[v]);
}

/* The queries of a block and the keys that they meet, of which the last may come after some of
 * them: the first query is `lead` positions after the first key. */
typedef struct {
    int64_t n_keys, lead;
    int64_t step; /* Queries are taken this many at a time, to leave out keys that none sees. */
    pt_block_product *product;
} overlap;

static inline overlap overlap_of(const problem *p, place queries, place keys)
{
    int64_t lead = queries.first - keys.first;
    return (overlap){keys.count, lead, lead + 1 < keys.count ? DIAGONAL_STEP : PT_ATTENTION_BLOCK,
                     p->product};
}

/* Counts the keys seen by the step of queries that holds this query. */
static inline int64_t keys_seen(overlap o, int64_t query)
{
    return pt_min(o.n_keys, o.lead + query - query % o.step + o.step);
}

static inline pt_matrix step_of(pt_matrix m, overlap o, int64_t query, int64_t rows)
{
    return block_of(m, 0, query, rows, pt_min(o.step, m.cols - query));
}

/* The next three products leave out the keys that the causal mask hides. */
static inline pt_matrix keys_by_queries(float **scratch, overlap o, pt_matrix k_kd, pt_matrix q_dq)
{
    pt_matrix s_kq = take(scratch, k_kd.rows, q_dq.cols);
    for (int64_t query = 0; query < s_kq.cols; query += o.step) {
        pt_matrix some = step_of(s_kq, o, query, keys_seen(o, query));
        o.product(some, k_kd, false, step_of(q_dq, o, query, q_dq.rows), false);
    }
    return s_kq;
}

static inline void sum_over_keys(pt_matrix sums_dq, overlap o, pt_matrix k_kd, pt_matrix s_kq,
                                 bool add)
{
    for (int64_t query = 0; query < s_kq.cols; query += o.step) {
        pt_matrix some = step_of(s_kq, o, query, keys_seen(o, query));
        o.product(step_of(sums_dq, o, query, sums_dq.rows), k_kd, true, some, add);
    }
}

static inline void sum_over_queries(pt_matrix sums_kd, overlap o, pt_matrix s_kq, pt_matrix q_qd,
                                    bool add)
{
    for (int64_t query = 0, key = 0; key < o.n_keys; key = keys_seen(o, query), query += o.step) {
        int64_t count = keys_seen(o, query) - key;
        pt_matrix later_qd = pt_matrix_rows(q_qd, query, q_qd.rows - query);
        pt_matrix some = block_of(s_kq, key, query, count, later_qd.rows);
        o.product(pt_matrix_rows(sums_kd, key, count), some, false, later_qd, add);
    }
}

/* Scores, with minus infinity where the key comes after the query. */
static inline pt_matrix score(float **scratch, overlap o, pt_matrix k_kd, pt_matrix q_dq, float cap)
{
    pt_matrix s_kq = keys_by_queries(scratch, o, k_kd, q_dq);
    for (int64_t v = 0; cap > 0 && v < s_kq.cols / LANES; v++)
        for (int64_t key = 0, n_keys = keys_seen(o, v * LANES); key < n_keys; key++)
            *vector_at(s_kq, key, v) = vec_capped(*vector_at(s_kq, key, v), cap);
    for (int32_t v = 0; v < s_kq.cols / LANES; v++)
        for (int64_t key = o.lead + v * LANES + 1; key < keys_seen(o, v * LANES); key++) {
            vec *scores = vector_at(s_kq, key, v);
            *scores = choose(lane_numbers() + v * LANES < (int32_t)(key - o.lead), splat(-INFINITY),
                             *scores);
        }
    return s_kq;
}

/* Masks the keys that lie before each query's window or document. */
static inline void hide_early_keys(pt_matrix s_kq, overlap o, place queries, place keys,
                                   const query_stats *stats)
{
    for (int64_t v = 0; v < s_kq.cols / LANES; v++) {
        int32_t latest = stats->first_key[v][pt_min(LANES, queries.count - v * LANES) - 1];
        for (int64_t key = 0; keys.first + key < latest && key < keys_seen(o, v * LANES); key++) {
            vec *scores = vector_at(s_kq, key, v);
            *scores = choose(stats->first_key[v] > (int32_t)(keys.first + key), splat(-INFINITY),
                             *scores);
        }
    }
}
