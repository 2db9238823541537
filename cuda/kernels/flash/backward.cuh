/* Flash attention's backward pass. One kernel sums dq over the keys, and another dk and dv over the
 * queries. Both find the weights again, which costs two products more than a single kernel would,
 * but needs no atomics: every sum has a fixed order, in memory that is linear in the length. */
#pragma once

#include "kernels/flash/keys.cuh"
#include "kernels/flash/queries.cuh"

namespace pt::flash
{

/* A query's first key never falls, so those that see a key are a run, whose end is searched for. */
static __global__ void find_last_queries(const __grid_constant__ problem p)
{
    PT_EACH_ROW (sequence, p.n_sequences)
        PT_EACH_COL (key, p.n_keys, 1) {
            int seeing = -1, blind = p.n_queries;
            while (blind - seeing > 1) {
                int middle = (seeing + blind) / 2;
                (pt_attention_first_key(&p.op, sequence, middle) <= key ? seeing : blind) = middle;
            }
            p.last_queries[sequence * p.n_keys + key] = seeing;
        }
}

static __global__ void add_partials(const __grid_constant__ problem p)
{
    const pt_matrix &dk = p.op.dk, &dv = p.op.dv;
    int64_t cols = dk.cols + dv.cols;
    PT_EACH_ROW (row, dk.rows)
        PT_EACH_COL (col, cols, pack_size) {
            pack sum = {};
            for (int split = 0; split < p.n_splits; split++)
                sum = sum +
                      *reinterpret_cast<pack *>(p.partials + (split * dk.rows + row) * cols + col);
            store(row_of(col < dk.cols ? dk : dv, row), col < dk.cols ? col : col - dk.cols, sum);
        }
}

/* Lays the workspace out. With few heads of keys, their blocks alone would leave much of a GPU
 * idle, so the query heads are split among more of them, as far as there is room for their sums. */
inline problem backward_problem_of(const pt_op &whole)
{
    constexpr int64_t enough_tiles = 1024;
    const pt_attention_op &op = whole.attention;
    problem p = problem_of(op);
    char *start = static_cast<char *>(whole.workspace);
    p.stats = reinterpret_cast<query_stats *>(start);
    p.stats_per_head =
        static_cast<int>(pt_round_up(p.n_queries, warpgroup_rows) / query_stats::count);
    int64_t used = int64_t{p.n_sequences} * p.n_heads * p.stats_per_head * sizeof(query_stats);
    if (pt_attention_is_confined(&op))
        p.last_queries = reinterpret_cast<int32_t *>(start + used);
    used += pt_round_up(op.k.rows * 4, 256);
    p.partials = reinterpret_cast<float *>(start + used);

    int64_t room =
        (pt_op_workspace_bytes(&whole) - used) / (op.k.rows * (op.k.cols + op.v.cols) * 4);
    int64_t n_tiles = pt_ceil_div(op.k.rows, warpgroup_rows) * (p.n_heads / p.group);
    p.n_splits = 1;
    for (int n = 2; n <= room && n <= p.group && n_tiles * p.n_splits < enough_tiles; n++)
        if (p.group % n == 0)
            p.n_splits = n;
    return p;
}

template <typename Queries, typename Keys>
cudaError_t launch_backward(const queue &q, const problem &p)
{
    if (p.last_queries)
        PT_RETURN_IF_FAILED(
            launch_over(q, find_last_queries,
                        {.rows = p.n_sequences, .cols = p.n_keys, .cols_per_thread = 1}, p));
    PT_RETURN_IF_FAILED(launch_queries<Queries>(q, p));
    PT_RETURN_IF_FAILED(launch_keys<Keys>(q, p));
    if (p.n_splits == 1)
        return cudaSuccess;
    return launch_over(q, add_partials, {.rows = p.op.dk.rows, .cols = p.op.dk.cols + p.op.dv.cols},
                       p);
}

} // namespace pt::flash
