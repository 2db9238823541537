/* Laying out the keys and values of multi-latent attention. A thread moves one pack of one head. */
#include "kernels/kernels.h"
#include "kernels/sums.cuh"

namespace pt
{
namespace
{

/* A head's key is a start of its own, and then the shared end. */
struct head_widths {
    int64_t own, shared, value;
};

template <bool Fast> PT_INLINE void move(span a, span b, int64_t col, bool back)
{
    store<Fast>(back ? a : b, col, load<Fast>(back ? b : a, col));
}

/* The backward pass leaves the keys' shared end to sum_shared(). */
template <bool Fast>
__global__ void move_heads(pt_latent_keys_op op, head_widths widths, int64_t packs_per_head,
                           bool backward)
{
    auto [own, shared, value] = widths;
    PT_EACH_ROW (row, op.k.rows)
        PT_EACH_COL (index, op.n_heads * packs_per_head, 1) {
            int64_t head = index / packs_per_head, col = index % packs_per_head * pack_size;
            span expanded = part_of(row_of<Fast>(op.expanded, row), head * (own + value), own);
            span k = part_of(row_of<Fast>(op.k, row), head * (own + shared), own);
            span v = part_of(row_of<Fast>(op.v, row), head * value, value);
            move<Fast>(expanded, k, col, backward);
            move<Fast>(part_of(expanded, own, value), v, col, backward);
            if (!backward)
                move<Fast>(row_of<Fast>(op.shared, row), part_of(k, own, shared), col, false);
        }
}

template <bool Fast>
__global__ void PT_ROOM_FOR_LOADS sum_shared(pt_latent_keys_op op, head_widths widths)
{
    PT_EACH_ROW (row, op.k.rows) {
        /* A row for each head's shared end. */
        pt_matrix ends = {.data = address_of(row_of<Fast>(op.k, row), widths.own),
                          .dtype = op.k.dtype,
                          .rows = op.n_heads,
                          .cols = widths.shared,
                          .stride = widths.own + widths.shared};
        PT_EACH_COL (col, widths.shared, pack_size)
            store<Fast>(row_of<Fast>(op.shared, row), col,
                        sum_rows<Fast>(ends, col, op.n_heads, [](int64_t head) { return head; }));
    }
}

cudaError_t lay_out(const queue &q, const pt_latent_keys_op &op, bool backward)
{
    head_widths widths = {.own = op.k.cols / op.n_heads - op.shared.cols,
                          .shared = op.shared.cols,
                          .value = op.v.cols / op.n_heads};
    int64_t packs_per_head =
        pt_ceil_div(pt_max(widths.own, pt_max(widths.shared, widths.value)), pack_size);
    bool fast = all_fast(op.k, op.v, op.expanded, op.shared) &&
                (widths.own | widths.value) % pack_size == 0;
    PT_RETURN_IF_FAILED(
        launch_over(q, fast ? move_heads<true> : move_heads<false>,
                    {.rows = op.k.rows, .cols = op.n_heads * packs_per_head, .cols_per_thread = 1},
                    op, widths, packs_per_head, backward));
    if (!backward)
        return cudaSuccess;
    return launch_over(q, fast ? sum_shared<true> : sum_shared<false>,
                       {.rows = op.k.rows, .cols = widths.shared}, op, widths);
}

} // namespace

cudaError_t latent_keys(const queue &q, const pt_op &op)
{
    return lay_out(q, op.latent_keys, false);
}

cudaError_t latent_keys_backward(const queue &q, const pt_op &op)
{
    return lay_out(q, op.latent_keys, true);
}

} // namespace pt
