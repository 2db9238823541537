/* The optimizer's step: the decision, then one pass over gradients, weights and moments. */
#include "kernels/grid.cuh"
#include "kernels/kernels.h"
#include "kernels/low_precision_state.cuh"

namespace pt
{

static __global__ void decide_once(pt_decide_op op)
{
    pt_step_decide(op.state, op.window, &op.rules);
}

cudaError_t decide(const queue &q, const pt_op &op)
{
    return launch(q, decide_once, 1, 1, 0, op.decide);
}

template <int N> struct elements {
    floats<N> w, grad, m, v, d;
};

template <pt_update_rule Rule, int N> PT_INLINE void apply(elements<N> &x, const pt_coefficients &c)
{
    PT_EACH (i, N) {
        pt_element e =
            pt_element_after({x.w.at[i], x.grad.at[i], x.m.at[i], x.v.at[i], x.d.at[i]}, &c, Rule);
        x.w.at[i] = e.w;
        x.m.at[i] = e.m;
        x.v.at[i] = e.v;
        x.d.at[i] = e.d;
    }
}

/* Nearly all the traffic of the usual update is fp32, of which this many make 16 bytes. */
constexpr int quad = 4;

static __global__ void adam_in_fp32(pt_update_op op)
{
    if (op.state->skipped)
        return;
    pt_coefficients c = pt_coefficients_of(&op, PT_ADAM);
    int64_t count = op.master.cols;
    span w = {.data = op.master.data, .count = count, .dtype = PT_F32},
         m = {.data = op.m.data, .count = count, .dtype = PT_F32};
    span v = {.data = op.v.data, .count = count, .dtype = PT_F32};
    PT_EACH_COL (col, count, quad) {
        elements<quad> x = {};
        x.w = load<false, quad>(w, col);
        x.m = load<false, quad>(m, col);
        x.v = load<false, quad>(v, col);
        x.grad = load<false, quad>(row_of(op.grad, 0), col);
        apply<PT_ADAM>(x, c);
        store(m, col, x.m);
        store(v, col, x.v);
        store(w, col, x.w);
        store(row_of(op.weight, 0), col, x.w);
    }
}

/* A load of a type that is known only at run time waits for its data before the next can start. */
PT_INLINE void fetch_early(const pt_matrix &row, int64_t col)
{
    if (row.rows && col < row.cols)
        prefetch({.data = (char *)row.data + col * pt_dtype_bytes(row.dtype),
                  .count = 1,
                  .dtype = PT_F32},
                 0);
}

PT_INLINE elements<pack_size> load_elements(const pt_update_op &op, int64_t col)
{
    int m_exponent = exponent_at(op.m, op.m_exponents, col);
    int v_exponent = exponent_at(op.v, op.v_exponents, col);
    fetch_early(op.grad, col);
    fetch_early(op.m, col);
    fetch_early(op.v, col);
    elements<pack_size> x = {};
    bool directed = op.rule == PT_MUON_APPLY || op.rule == PT_ASSIGN;
    if (directed)
        fetch_early(op.direction, col);
    if (op.rule != PT_ASSIGN) {
        fetch_early(op.master, col);
        x.w = load_master(op, col);
    }
    x.grad = x.d = load(directed ? row_of(op.direction, 0) : row_of(op.grad, 0), col);
    if (!directed)
        x.m = load_moment<PT_FIRST_MOMENT>(op.m, m_exponent, col);
    if (op.rule == PT_ADAM)
        x.v = load_moment<PT_SECOND_MOMENT>(op.v, v_exponent, col);
    return x;
}

/* `padded_count` keeps whole warps in the loop. */
static __global__ void __launch_bounds__(block_threads, 3)
    update_any(pt_update_op op, int64_t padded_count)
{
    pt_coefficients c = pt_coefficients_of(&op, op.rule);
    if (c.skipped) {
        PT_EACH_COL (col, op.rule == PT_MUON ? padded_count : 0, pack_size)
            store(row_of(op.direction, 0), col, pack{});
        return;
    }
    PT_EACH_COL (col, padded_count, pack_size) {
        elements<pack_size> x = load_elements(op, col);
        switch (op.rule) {
        case PT_ADAM: apply<PT_ADAM>(x, c); break;
        case PT_SGD: apply<PT_SGD>(x, c); break;
        case PT_MUON: apply<PT_MUON>(x, c); break;
        case PT_MUON_APPLY: apply<PT_MUON_APPLY>(x, c); break;
        case PT_ASSIGN: apply<PT_ASSIGN>(x, c); break;
        }
        uint32_t first = (uint32_t)(op.first + col);
        if (op.rule == PT_MUON)
            store(row_of(op.direction, 0), col, x.d);
        else
            store_master(op, col, x.w, {.c = c, .first = first});
        store_moment<PT_FIRST_MOMENT>(op.m, op.m_exponents, col, x.m, {.c = c, .first = first});
        store_moment<PT_SECOND_MOMENT>(op.v, op.v_exponents, col, x.v, {.c = c, .first = first});
    }
}

/* Each thread updates several packs, since it must first compute the rule's coefficients. */
cudaError_t update(const queue &q, const pt_op &op)
{
    pt_update_op u = pt_update_trimmed(op.update);
    if (u.rule == PT_ADAM && u.master.dtype == PT_F32 && u.m.dtype == PT_F32 && u.v.dtype == PT_F32)
        return launch_over(q, adam_in_fp32,
                           {.rows = 1, .cols = u.master.cols, .cols_per_thread = 4 * quad}, u);
    constexpr int thread_cols = 4 * pack_size;
    int64_t count = pt_update_count(&u);
    return launch_over(q, update_any,
                       {.rows = 1,
                        .cols = pt_round_up(count, warp_size * thread_cols),
                        .cols_per_thread = thread_cols},
                       u, pt_round_up(count, warp_size * pack_size));
}

} // namespace pt
