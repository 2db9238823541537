/* Causal attention, one block of queries against one block of keys at a time.
 *
 * Scores are held with keys down and queries across. A softmax then runs down columns, needing no
 * sums across a vector, and keys and values are never transposed.
 * Suffixes give shapes: q is queries, k is keys, d is the head's width. */
#include "device/cpu/kernels/functions.h"
#include "device/cpu/kernels/kernels.h"
#include "device/workspace.h"

enum {
    BLOCK_VECTORS = PT_ATTENTION_BLOCK / LANES,
    TASKS_A_THREAD = 6, /* Enough for the threads to end at nearly the same time. */
    SCORE_BLOCKS = 2,   /* Scratch holds this many blocks of scores, */
    HEAD_BLOCKS = 6,    /* and this many of a head's rows. */
};
_Static_assert((HEAD_BLOCKS + 1) * PT_WIDEST_VECTOR * PT_WIDEST_HEAD <= PT_SCRATCH_FLOATS,
               "scratch is too small");

typedef struct {
    const pt_attention_op *op;
    int64_t n_sequences, n_heads, n_kv_heads;
    int64_t padded_width;
    int64_t block, n_blocks;
    /* Backward only. */
    float *sums;
    int64_t chunk_blocks, round;
} problem;

/* Some consecutive positions of one head of one sequence. */
typedef struct {
    int64_t sequence, head, first, count;
} place;

/* What each query of a block has: a vector holds those of neighbouring queries. */
typedef struct {
    vec log_sum_exp[BLOCK_VECTORS];
    vec largest[BLOCK_VECTORS], total[BLOCK_VECTORS]; /* Forward: of the keys so far. */
    vec out_dot_dout[BLOCK_VECTORS];                  /* Backward. */
    uvec key_low[BLOCK_VECTORS], key_high[BLOCK_VECTORS];
} query_stats;

static problem problem_of(const pt_attention_op *op)
{
    problem p = {
        .op = op,
        .n_sequences = op->q.rows / op->seq_length,
        .n_heads = op->q.cols / op->head_width,
        .n_kv_heads = op->k.cols / op->head_width,
        .padded_width = pt_round_up(op->head_width, LANES),
        .block = PT_ATTENTION_BLOCK,
    };
    while (p.block * (SCORE_BLOCKS * p.block + HEAD_BLOCKS * p.padded_width) > PT_SCRATCH_FLOATS)
        p.block /= 2;
    p.n_blocks = pt_ceil_div(op->seq_length, p.block);
    return p;
}

static place place_at(const problem *p, int64_t sequence, int64_t head, int64_t block)
{
    int64_t first = block * p->block;
    return (place){sequence, head, first, pt_min(p->block, p->op->seq_length - first)};
}

static place keys_for(const problem *p, place queries, int64_t block)
{
    return place_at(p, queries.sequence, queries.head / (p->n_heads / p->n_kv_heads), block);
}

static pt_matrix part_of(const problem *p, pt_matrix m, place at)
{
    int64_t width = p->op->head_width;
    return block_of(m, at.sequence * p->op->seq_length + at.first, at.head * width, at.count,
                    width);
}

static float *log_sum_exp_at(const problem *p, place queries)
{
    return p->op->log_sum_exp + (queries.sequence * p->n_heads + queries.head) * p->op->seq_length +
           queries.first;
}

/* Takes a matrix from the front of the scratch. */
static pt_matrix take(float **scratch, int64_t rows, int64_t cols)
{
    pt_matrix m = pt_matrix_of(*scratch, PT_F32, rows, cols);
    *scratch += rows * cols;
    return m;
}

/* An fp32 copy, with each row padded to whole vectors. */
static pt_matrix fetch(const problem *p, float **scratch, pt_matrix m, place at)
{
    pt_matrix copy = take(scratch, at.count, p->padded_width);
    KERNEL(copy_block)(copy, part_of(p, m, at));
    return copy;
}

/* Keys and values are read an element at a time, so fp32 ones can stay where they are. */
static pt_matrix borrow(const problem *p, float **scratch, pt_matrix m, place at)
{
    return m.dtype == PT_F32 ? part_of(p, m, at) : fetch(p, scratch, m, at);
}

static pt_matrix transposed(const problem *p, float **scratch, pt_matrix x_qd)
{
    pt_matrix x_dq = take(scratch, p->op->head_width, pt_round_up(x_qd.rows, LANES));
    KERNEL(transpose_block)(x_dq, x_qd);
    return x_dq;
}

INLINE vec *vector_at(pt_matrix m, int64_t row, int64_t v)
{
    return (vec *)((float *)m.data + row * m.stride) + v;
}

INLINE void scale_column(pt_matrix m, int64_t v, vec factor)
{
    for (int64_t row = 0; row < m.rows; row++)
        *vector_at(m, row, v) *= factor;
}

static void scale_block(pt_matrix m, float factor)
{
    for (int64_t v = 0; v < m.cols / LANES; v++)
        scale_column(m, v, splat(factor));
}

static void find_mask_keys(const problem *p, place queries, query_stats *stats)
{
    const pt_attention_op *op = p->op;
    for (int64_t i = 0; op->mask.rate > 0 && i < queries.count; i++) {
        int64_t row = queries.head * op->seq_length + queries.first + i;
        uint64_t key = pt_mask_row_key(&op->mask, queries.sequence, row);
        stats->key_low[i / LANES][i % LANES] = (uint32_t)key;
        stats->key_high[i / LANES][i % LANES] = (uint32_t)(key >> 32);
    }
}

INLINE vec mask_factor(float rate, const query_stats *stats, int64_t v, int64_t key)
{
    return vec_mask_factor(rate, stats->key_low[v], stats->key_high[v], (uvec){0} + (uint32_t)key);
}

/* Scores, with minus infinity where the key comes after the query. */
static pt_matrix score(float **scratch, pt_matrix k_kd, pt_matrix q_dq, bool diagonal)
{
    pt_matrix s_kq = take(scratch, k_kd.rows, q_dq.cols);
    KERNEL(product)(s_kq, k_kd, false, q_dq, false);
    for (int32_t key = 1; diagonal && key < s_kq.rows; key++)
        for (int32_t v = 0; v * LANES < key; v++) {
            vec *scores = vector_at(s_kq, key, v);
            *scores = choose(lane_numbers() + v * LANES < key, splat(-INFINITY), *scores);
        }
    return s_kq;
}

/* Turns scores into weights relative to the largest so far, and rescales what came before. */
static void weigh(pt_matrix s_kq, pt_matrix out_dq, query_stats *stats, float rate, place keys)
{
    for (int64_t v = 0; v < s_kq.cols / LANES; v++) {
        vec largest = stats->largest[v], total = {0};
        for (int64_t key = 0; key < keys.count; key++)
            largest = at_least(largest, *vector_at(s_kq, key, v));
        for (int64_t key = 0; key < keys.count; key++) {
            vec *scores = vector_at(s_kq, key, v), weight = vec_exp(*scores - largest);
            total += weight;
            *scores = rate > 0 ? weight * mask_factor(rate, stats, v, keys.first + key) : weight;
        }
        if (keys.first > 0) {
            vec shrink = vec_exp(stats->largest[v] - largest);
            total += stats->total[v] * shrink;
            scale_column(out_dq, v, shrink);
        }
        stats->largest[v] = largest;
        stats->total[v] = total;
    }
}

static void attend(const problem *p, place queries, float *scratch)
{
    const pt_attention_op *op = p->op;
    pt_matrix q_dq = transposed(p, &scratch, part_of(p, op->q, queries));
    pt_matrix out_dq = take(&scratch, q_dq.rows, q_dq.cols);
    scale_block(q_dq, op->scale);
    query_stats stats = {0};
    for (int v = 0; v < BLOCK_VECTORS; v++)
        stats.largest[v] = splat(-INFINITY);
    find_mask_keys(p, queries, &stats);

    for (int64_t block = 0; block * p->block <= queries.first; block++) {
        float *rest = scratch;
        place keys = keys_for(p, queries, block);
        pt_matrix s_kq =
            score(&rest, borrow(p, &rest, op->k, keys), q_dq, keys.first == queries.first);
        weigh(s_kq, out_dq, &stats, op->mask.rate, keys);
        KERNEL(product)(out_dq, borrow(p, &rest, op->v, keys), true, s_kq, block > 0);
    }

    for (int64_t v = 0; v < out_dq.cols / LANES; v++)
        scale_column(out_dq, v, 1 / stats.total[v]);
    KERNEL(transpose_block)(part_of(p, op->out, queries), out_dq);
    float *log_sum_exp = log_sum_exp_at(p, queries);
    for (int64_t i = 0; i < queries.count; i++)
        log_sum_exp[i] =
            stats.largest[i / LANES][i % LANES] + logf(stats.total[i / LANES][i % LANES]);
}

static void attend_blocks(const void *job, pt_task task)
{
    const problem *p = job;
    for (int64_t i = task.first; i < task.end; i++) {
        /* A head's longest tasks go first, so that the threads end together. */
        int64_t head = i / p->n_blocks, block = p->n_blocks - 1 - i % p->n_blocks;
        attend(p, place_at(p, head / p->n_heads, head % p->n_heads, block), task.scratch);
    }
}

void KERNEL(attention)(const pt_runner *runner, const pt_op *op)
{
    problem p = problem_of(&op->attention);
    int64_t n_heads = p.n_sequences * p.n_heads;
    /* A thread that takes a whole head finds its keys and values in cache. */
    bool plenty = n_heads >= TASKS_A_THREAD * pt_pool_threads(runner->pool);
    pt_pool_run(runner->pool, attend_blocks, &p, n_heads * p.n_blocks, plenty ? p.n_blocks : 1);
}

/* A block's gradient so far. The workspace has each sequence's heads of q, then of k, then of v. */
static float *sums_at(const problem *p, int64_t heads_before, place at)
{
    int64_t head = at.sequence * (p->n_heads + 2 * p->n_kv_heads) + heads_before + at.head;
    return p->sums + head * pt_workspace_head_floats(p->op) + at.first * p->padded_width;
}

/* One block of queries, ready to meet blocks of keys. */
typedef struct {
    place at;
    pt_matrix q_qd, q_dq; /* Scaled. */
    pt_matrix dout_qd, dout_dq, dq_dq;
    query_stats stats;
} query_block;

static void prepare_queries(const problem *p, query_block *queries, float **scratch)
{
    const pt_attention_op *op = p->op;
    place at = queries->at;
    queries->q_qd = fetch(p, scratch, op->q, at);
    scale_block(queries->q_qd, op->scale);
    queries->q_dq = transposed(p, scratch, queries->q_qd);
    queries->dout_qd = fetch(p, scratch, op->dout, at);
    queries->dout_dq = transposed(p, scratch, queries->dout_qd);
    queries->dq_dq = queries->q_dq;
    queries->dq_dq.data = sums_at(p, 0, at);

    float *rest = *scratch;
    pt_matrix out_dq = transposed(p, &rest, part_of(p, op->out, at));
    for (int64_t v = 0; v < out_dq.cols / LANES; v++) {
        vec dot = {0};
        for (int64_t d = 0; d < out_dq.rows; d++)
            dot += *vector_at(out_dq, d, v) * *vector_at(queries->dout_dq, d, v);
        queries->stats.out_dot_dout[v] = dot;
    }
    memcpy(queries->stats.log_sum_exp, log_sum_exp_at(p, at), at.count * sizeof(float));
    find_mask_keys(p, at, &queries->stats);
}

/* Turns scores into the weights that met the values, and those weights' gradients into the
 * scores'. */
static void differentiate_softmax(pt_matrix s_kq, pt_matrix ds_kq, const query_stats *stats,
                                  float rate, place keys)
{
    for (int64_t v = 0; v < s_kq.cols / LANES; v++) {
        vec log_sum_exp = stats->log_sum_exp[v], out_dot_dout = stats->out_dot_dout[v];
        for (int64_t key = 0; key < keys.count; key++) {
            vec *scores = vector_at(s_kq, key, v), *gradient = vector_at(ds_kq, key, v);
            vec weight = vec_exp(*scores - log_sum_exp);
            vec factor = rate > 0 ? mask_factor(rate, stats, v, keys.first + key) : splat(1);
            *scores = weight * factor;
            *gradient = weight * (*gradient * factor - out_dot_dout);
        }
    }
}

static void differentiate_pair(const problem *p, const query_block *queries, place keys,
                               float *scratch)
{
    const pt_attention_op *op = p->op;
    place at = queries->at;
    bool diagonal = keys.first == at.first;
    pt_matrix k_kd = borrow(p, &scratch, op->k, keys), v_kd = borrow(p, &scratch, op->v, keys);
    pt_matrix s_kq = score(&scratch, k_kd, queries->q_dq, diagonal);
    pt_matrix ds_kq = take(&scratch, s_kq.rows, s_kq.cols);
    KERNEL(product)(ds_kq, v_kd, false, queries->dout_dq, false);
    differentiate_softmax(s_kq, ds_kq, &queries->stats, op->mask.rate, keys);

    KERNEL(product)(queries->dq_dq, k_kd, true, ds_kq, !diagonal);
    if (keys.first == 0) {
        scale_block(queries->dq_dq, op->scale);
        KERNEL(transpose_block)(part_of(p, op->dq, at), queries->dq_dq);
    }

    int64_t group = p->n_heads / p->n_kv_heads;
    bool keys_begin = diagonal && at.head % group == 0;
    bool keys_end = at.first + at.count == op->seq_length && at.head % group == group - 1;
    pt_matrix dk_kd =
        pt_matrix_of(sums_at(p, p->n_heads, keys), PT_F32, keys.count, p->padded_width);
    pt_matrix dv_kd = dk_kd;
    dv_kd.data = sums_at(p, p->n_heads + p->n_kv_heads, keys);
    KERNEL(product)(dk_kd, ds_kq, false, queries->q_qd, !keys_begin);
    KERNEL(product)(dv_kd, s_kq, false, queries->dout_qd, !keys_begin);
    if (keys_end) {
        KERNEL(copy_block)(part_of(p, op->dk, keys), dk_kd);
        KERNEL(copy_block)(part_of(p, op->dv, keys), dv_kd);
    }
}

/* Meets one chunk of keys with the chunk of queries that lies `round` chunks later. */
static void differentiate_chunk(const problem *p, int64_t sequence, int64_t kv_head, int64_t chunk,
                                float *scratch)
{
    int64_t group = p->n_heads / p->n_kv_heads, first_keys = chunk * p->chunk_blocks;
    int64_t first_queries = first_keys + p->round * p->chunk_blocks;
    for (int64_t i = first_queries; i < pt_min(first_queries + p->chunk_blocks, p->n_blocks); i++)
        for (int64_t head = kv_head * group; head < (kv_head + 1) * group; head++) {
            float *rest = scratch;
            query_block queries = {.at = place_at(p, sequence, head, i)};
            prepare_queries(p, &queries, &rest);
            for (int64_t j = pt_min(i, first_keys + p->chunk_blocks - 1); j >= first_keys; j--)
                differentiate_pair(p, &queries, keys_for(p, queries.at, j), rest);
        }
}

static void differentiate_chunks(const void *job, pt_task task)
{
    const problem *p = job;
    int64_t n_heads = p->n_sequences * p->n_kv_heads;
    for (int64_t i = task.first; i < task.end; i++)
        differentiate_chunk(p, i % n_heads / p->n_kv_heads, i % p->n_kv_heads, i / n_heads,
                            task.scratch);
}

/* When there are too few heads to go round, sequences are cut into chunks. The tasks of one round
 * share no queries and no keys. Whatever the chunks' size, queries meet keys from the diagonal
 * back and keys meet queries from the diagonal on, so the size may suit the threads. */
void KERNEL(attention_backward)(const pt_runner *runner, const pt_op *op)
{
    problem p = problem_of(&op->attention);
    int64_t n_heads = p.n_sequences * p.n_kv_heads, threads = pt_pool_threads(runner->pool);
    if (n_heads == 0)
        return;
    p.sums = op->workspace;
    p.chunk_blocks =
        pt_ceil_div(p.n_blocks, pt_ceil_div(threads > 1 ? TASKS_A_THREAD * threads : 1, n_heads));
    int64_t n_chunks = pt_ceil_div(p.n_blocks, p.chunk_blocks);
    for (p.round = 0; p.round < n_chunks; p.round++)
        pt_pool_run(runner->pool, differentiate_chunks, &p, n_heads * (n_chunks - p.round), 1);
}
