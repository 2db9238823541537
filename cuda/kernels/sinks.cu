/* Attention sinks, as a correction to what attention has written. A team takes a query's head. */
#include "kernels/kernels.h"
#include "kernels/teams.cuh"

namespace pt
{

template <bool Fast> static __global__ void join_sinks(pt_sinks_op op)
{
    run_of_team head(op.out.rows, pt_sinks_n_heads(&op), op.value_width);
    float *log_sum_exp = pt_sinks_log_sum_exp(&op, head.row, head.index);
    pt_sunk_softmax joined =
        pt_sinks_join(head.exists ? *log_sum_exp : 0, pt_sinks_logit(&op, head.index));
    span out = head.in<Fast>(op.out);
    PT_EACH_PACK (col, out, 1)
        store<Fast>(out, col, load<Fast>(out, col) * joined.keys_share);
    __syncthreads(); /* The whole team has read what is now replaced. */
    if (head.exists && threadIdx.x == 0)
        *log_sum_exp = joined.log_sum_exp;
}

static bool has_fast_heads(const pt_sinks_op &op)
{
    return all_fast(op.out, op.dout) && op.value_width % pack_size == 0;
}

cudaError_t sinks(const queue &q, const pt_op &op)
{
    const pt_sinks_op &s = op.sinks;
    return launch_teams(q, has_fast_heads(s) ? join_sinks<true> : join_sinks<false>,
                        s.out.rows * pt_sinks_n_heads(&s), s.value_width, s);
}

/* Leaves each query's term of dsinks in `terms`, as [head][row]. */
template <bool Fast> static __global__ void find_sink_terms(pt_sinks_op op, float *terms)
{
    run_of_team head(op.out.rows, pt_sinks_n_heads(&op), op.value_width);
    span out = head.in<Fast>(op.out), dout = head.in<Fast>(op.dout);
    float dot = 0;
    PT_EACH_PACK (col, out, 1) {
        pack products = load<Fast>(out, col) * load<Fast>(dout, col);
        PT_EACH (i, pack_size)
            dot += products.at[i];
    }
    dot = team_reduce(dot);
    if (head.exists && threadIdx.x == 0)
        terms[head.index * op.out.rows + head.row] =
            -dot * expf(pt_sinks_logit(&op, head.index) -
                        *pt_sinks_log_sum_exp(&op, head.row, head.index));
}

/* A block takes a head. */
static __global__ void add_sink_terms(pt_matrix dsinks, const float *terms, int64_t rows)
{
    double sum = 0;
    for (int64_t row = threadIdx.x; row < rows; row += block_threads)
        sum += terms[blockIdx.x * rows + row];
    sum = team_reduce(sum);
    span to = row_of(dsinks, 0);
    if (threadIdx.x == 0)
        store_one(to, blockIdx.x, (float)(load_one(to, blockIdx.x) + sum));
}

cudaError_t sinks_backward(const queue &q, const pt_op &op)
{
    const pt_sinks_op &s = op.sinks;
    auto *terms = static_cast<float *>(op.workspace);
    PT_RETURN_IF_FAILED(
        launch_teams(q, has_fast_heads(s) ? find_sink_terms<true> : find_sink_terms<false>,
                     s.out.rows * s.dsinks.cols, s.value_width, s, terms));
    return launch(q, add_sink_terms, (unsigned)s.dsinks.cols, block_threads, 0, s.dsinks, terms,
                  s.out.rows);
}

} // namespace pt
