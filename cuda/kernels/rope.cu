/* Rotary position embedding. A thread turns a pack of pairs, which is two packs of one head. */
#include "kernels/grid.cuh"
#include "kernels/kernels.h"

namespace pt
{

PT_INLINE void turn(float &a, float &b, float cosine, float sine)
{
    float turned = a * cosine - b * sine;
    b = a * sine + b * cosine;
    a = turned;
}

template <bool Fast>
PT_INLINE void turn_pack(const pt_rope_op &op, span head, span angles, int64_t pair)
{
    int64_t n = op.n_pairs, col = op.interleaved ? 2 * pair : pair;
    span first = part_of(head, 0, op.interleaved ? 2 * n : n);
    span second =
        op.interleaved ? part_of(head, pack_size, 2 * n - pack_size) : part_of(head, n, n);
    pack cosine = load(angles, pair), sine = load(part_of(angles, n, n), pair);
    pack a = load<Fast>(first, col), b = load<Fast>(second, col);
    PT_EACH (i, pack_size)
        sine.at[i] *= op.inverse ? -1 : 1;
    if (op.interleaved) {
        constexpr int half = pack_size / 2;
        PT_EACH (i, half) {
            turn(a.at[2 * i], a.at[2 * i + 1], cosine.at[i], sine.at[i]);
            turn(b.at[2 * i], b.at[2 * i + 1], cosine.at[half + i], sine.at[half + i]);
        }
    } else {
        PT_EACH (i, pack_size)
            turn(a.at[i], b.at[i], cosine.at[i], sine.at[i]);
    }
    store<Fast>(first, col, a);
    store<Fast>(second, col, b);
}

template <bool Fast>
static __global__ void rotate(pt_rope_op op, int64_t packs_per_row, int64_t packs_per_head)
{
    PT_EACH_ROW (row, op.x.rows) {
        span angles = {.data = (void *)(op.table + 2 * op.n_pairs * op.positions[row]),
                       .count = op.n_pairs,
                       .dtype = PT_F32};
        PT_EACH_COL (index, packs_per_row, 1) {
            span head =
                part_of(row_of<Fast>(op.x, row),
                        index / packs_per_head * op.head_width + op.first_col, 2 * op.n_pairs);
            turn_pack<Fast>(op, head, angles, index % packs_per_head * pack_size);
        }
    }
}

cudaError_t rope(const queue &q, const pt_op &op)
{
    const pt_rope_op &r = op.rope;
    int64_t packs_per_head = pt_ceil_div(r.n_pairs, pack_size);
    int64_t packs_per_row = r.x.cols / r.head_width * packs_per_head;
    bool fast = is_fast(r.x) && (r.head_width | r.n_pairs | r.first_col) % pack_size == 0;
    return launch_over(q, fast ? rotate<true> : rotate<false>,
                       {.rows = r.x.rows, .cols = packs_per_row, .cols_per_thread = 1}, r,
                       packs_per_row, packs_per_head);
}

} // namespace pt
