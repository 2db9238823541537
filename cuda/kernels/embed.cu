/* Looking ids up in a table, and adding gradients back without atomics.
 *
 * The backward pass sorts the rows by token, so that one thread can sum a pack over all the rows of
 * a token. A common token would keep that thread long, so each slab of sorted rows that holds one
 * token alone is summed beforehand. */
#include "kernels/grid.cuh"
#include "kernels/kernels.h"
#include "kernels/sums.cuh"

namespace pt
{

static __global__ void look_up(pt_embed_op op)
{
    PT_EACH_ROW (row, op.x.rows) {
        int64_t found = pt_embed_row(&op, row);
        span x = row_of(op.x, row), from = row_of(op.table, found < 0 ? op.table.rows : found);
        PT_EACH_COL (col, op.x.cols, pack_size) {
            pack old = op.add ? load(x, col) : pack{},
                 values = load(from, col) * pt_scale_of(op.scale);
            store(x, col, op.add ? old + values : values);
        }
    }
}

cudaError_t embed(const queue &q, const pt_op &op)
{
    return launch_over(q, look_up, {.rows = op.embed.x.rows, .cols = op.embed.x.cols}, op.embed);
}

/* A row of x and the row of the table that it is added to. In order of token and then of row, so
 * that no two are equal. */
struct alignas(8) entry {
    uint32_t row, token;
};

/* Marks the rows that are added nowhere, which sort last. */
constexpr uint32_t no_token = UINT32_MAX;

PT_INLINE bool precedes(entry a, entry b)
{
    return a.token < b.token || (a.token == b.token && a.row < b.row);
}

PT_INLINE int64_t count_before(const entry *sorted, int64_t count, entry bound)
{
    int64_t low = 0, high = count;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (precedes(sorted[middle], bound))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

constexpr int merge_ways = 8;

PT_INLINE entry entry_of(const pt_embed_op &op, int64_t row)
{
    int64_t token = pt_embed_gradient_row(&op, row);
    return {.row = (uint32_t)row, .token = token < 0 ? no_token : (uint32_t)token};
}

/* Lists the rows' entries in sorted runs of `merge_ways`. */
static __global__ void list_entries(entry *entries, pt_embed_op op)
{
    PT_EACH_COL (row, op.x.rows, 1) {
        entry own = entry_of(op, row);
        int64_t start = row & -merge_ways, place = start;
        PT_EACH (i, merge_ways)
            place += start + i < op.x.rows && precedes(entry_of(op, start + i), own);
        entries[place] = own;
    }
}

/* Merges sorted runs of `length`, a power of two: an entry's place is the count of those before it.
 */
static __global__ void merge_runs(entry *to, const entry *from, int64_t count, int64_t length)
{
    PT_EACH_COL (i, count, 1) {
        int64_t start = i & -(length * merge_ways),
                end = pt_min(start + length * merge_ways, count);
        int64_t place = start;
        for (int64_t run = start; run < end; run += length)
            place += count_before(from + run, pt_min(length, end - run), from[i]);
        to[place] = from[i];
    }
}

/* Sorts the rows by token. Leaves the result at `entries`, and uses as many again after them. */
static cudaError_t sort_rows(const queue &q, entry *entries, const pt_embed_op &op)
{
    int64_t count = op.x.rows, side = 0;
    for (int64_t length = merge_ways; length < count; length *= merge_ways)
        side = count - side;
    PT_RETURN_IF_FAILED(launch_over(
        q, list_entries, {.rows = 1, .cols = count, .cols_per_thread = 1}, entries + side, op));
    for (int64_t length = merge_ways; length < count; length *= merge_ways, side = count - side)
        PT_RETURN_IF_FAILED(launch_over(q, merge_runs,
                                        {.rows = 1, .cols = count, .cols_per_thread = 1},
                                        entries + count - side, entries + side, count, length));
    return cudaSuccess;
}

template <bool Fast>
static __global__ void PT_ROOM_FOR_LOADS sum_uniform_slabs(pt_matrix x, const entry *sorted,
                                                           pt_matrix slabs)
{
    PT_EACH_ROW (slab, slabs.rows) {
        const entry *first = sorted + slab * PT_SUM_ROWS;
        if (first[0].token == no_token || first[0].token != first[PT_SUM_ROWS - 1].token)
            continue;
        PT_EACH_COL (col, x.cols, pack_size)
            store(row_of(slabs, slab), col, sum_rows<Fast>(x, col, PT_SUM_ROWS, [=](int64_t i) {
                      return (int64_t)first[i].row;
                  }));
    }
}

template <bool Fast>
static __global__ void add_to_table(pt_embed_op op, const entry *sorted, pt_matrix slabs)
{
    slabs.dtype = PT_F32; /* Lets the compiler drop the other case. */
    PT_EACH_ROW (start, op.x.rows) {
        uint32_t token = sorted[start].token;
        if (token == no_token || (start > 0 && sorted[start - 1].token == token))
            continue;
        int64_t end = start + 1;
        if (end < op.x.rows && sorted[end].token == token)
            end += count_before(sorted + end, op.x.rows - end, {.row = 0, .token = token + 1});
        /* The token's rows are a head, whole slabs, and a tail. */
        int64_t head_end = pt_min(pt_round_up(start, PT_SUM_ROWS), end);
        int64_t n_slabs = (end - head_end) / PT_SUM_ROWS, n_head = head_end - start;
        int64_t skipped = n_slabs * PT_SUM_ROWS;
        auto loose_row = [=](int64_t i) {
            return (int64_t)sorted[start + i + (i < n_head ? 0 : skipped)].row;
        };
        auto slab = [=](int64_t i) { return head_end / PT_SUM_ROWS + i; };
        span to = row_of(op.table, token);
        PT_EACH_COL (col, op.x.cols, pack_size) {
            pack sum = sum_rows<Fast>(op.x, col, end - start - skipped, loose_row) +
                       sum_rows<false>(slabs, col, n_slabs, slab);
            store(to, col, load(to, col) + sum * pt_scale_of(op.scale));
        }
    }
}

cudaError_t embed_backward(const queue &q, const pt_op &op)
{
    const pt_embed_op &e = op.embed;
    int64_t rows = e.x.rows, cols = e.x.cols;
    bool fast = is_fast(e.x);
    entry *sorted = (entry *)op.workspace;
    pt_matrix slabs = pt_matrix_of(sorted + 2 * rows, PT_F32, rows / PT_SUM_ROWS, cols);
    PT_RETURN_IF_FAILED(sort_rows(q, sorted, e));
    PT_RETURN_IF_FAILED(launch_over(q, fast ? sum_uniform_slabs<true> : sum_uniform_slabs<false>,
                                    {.rows = slabs.rows, .cols = cols}, e.x, sorted, slabs));
    return launch_over(q, fast ? add_to_table<true> : add_to_table<false>,
                       {.rows = rows, .cols = cols}, e, sorted, slabs);
}

} // namespace pt
