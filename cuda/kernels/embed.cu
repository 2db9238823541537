/* Looking tokens and positions up in their tables, and adding gradients back without atomics.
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
        span word = row_of(op.words, op.tokens[row]);
        span position = row_of(op.positions, op.positions.rows ? row % op.seq_length : 0);
        PT_EACH_COL (col, op.x.cols, pack_size)
            store(row_of(op.x, row), col, load(word, col) + load(position, col));
    }
}

cudaError_t embed(const queue &q, const pt_op &op)
{
    return launch_over(q, look_up, {op.embed.x.rows, op.embed.x.cols}, op.embed);
}

/* In order of token and then of row, so that no two are equal. */
struct alignas(8) entry {
    uint32_t row, token;
};

PT_INLINE int64_t count_before(const entry *sorted, int64_t count, entry bound)
{
    int64_t low = 0, high = count;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        entry e = sorted[middle];
        if (e.token < bound.token || (e.token == bound.token && e.row < bound.row))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static __global__ void list_entries(entry *entries, const int32_t *tokens, int64_t count)
{
    PT_EACH_COL (row, count, 1)
        entries[row] = {(uint32_t)row, (uint32_t)tokens[row]};
}

constexpr int merge_ways = 8;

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

/* Leaves the result at `entries`, and uses as many again after them. */
static cudaError_t sort_rows(const queue &q, entry *entries, const int32_t *tokens, int64_t count)
{
    int64_t side = 0;
    for (int64_t length = 1; length < count; length *= merge_ways)
        side = count - side;
    PT_RETURN_IF_FAILED(launch_over(q, list_entries, {1, count, 1}, entries + side, tokens, count));
    for (int64_t length = 1; length < count; length *= merge_ways, side = count - side)
        PT_RETURN_IF_FAILED(launch_over(q, merge_runs, {1, count, 1}, entries + count - side,
                                        entries + side, count, length));
    return cudaSuccess;
}

template <bool Fast>
static __global__ void PT_ROOM_FOR_LOADS sum_uniform_slabs(pt_matrix x, const entry *sorted,
                                                           pt_matrix slabs)
{
    PT_EACH_ROW (slab, slabs.rows) {
        const entry *first = sorted + slab * PT_SUM_ROWS;
        if (first[0].token != first[PT_SUM_ROWS - 1].token)
            continue;
        PT_EACH_COL (col, x.cols, pack_size)
            store(row_of(slabs, slab), col, sum_rows<Fast>(x, col, PT_SUM_ROWS, [=](int64_t i) {
                      return (int64_t)first[i].row;
                  }));
    }
}

template <bool Fast>
static __global__ void add_to_words(pt_embed_op op, const entry *sorted, pt_matrix slabs)
{
    slabs.dtype = PT_F32; /* Lets the compiler drop the other case. */
    PT_EACH_ROW (start, op.x.rows) {
        uint32_t token = sorted[start].token;
        if (start > 0 && sorted[start - 1].token == token)
            continue;
        int64_t end = start + 1;
        if (end < op.x.rows && sorted[end].token == token)
            end += count_before(sorted + end, op.x.rows - end, {0, token + 1});
        /* The token's rows are a head, whole slabs, and a tail. */
        int64_t head_end = pt_min(pt_round_up(start, PT_SUM_ROWS), end);
        int64_t n_slabs = (end - head_end) / PT_SUM_ROWS, n_head = head_end - start;
        int64_t skipped = n_slabs * PT_SUM_ROWS;
        auto loose_row = [=](int64_t i) {
            return (int64_t)sorted[start + i + (i < n_head ? 0 : skipped)].row;
        };
        auto slab = [=](int64_t i) { return head_end / PT_SUM_ROWS + i; };
        span word = row_of(op.words, token);
        PT_EACH_COL (col, op.x.cols, pack_size) {
            pack sum = sum_rows<Fast>(op.x, col, end - start - skipped, loose_row) +
                       sum_rows<false>(slabs, col, n_slabs, slab);
            store(word, col, load(word, col) + sum);
        }
    }
}

template <bool Fast>
static __global__ void PT_ROOM_FOR_LOADS add_to_positions(pt_embed_op op, int64_t n_sequences)
{
    int64_t length = op.seq_length;
    PT_EACH_ROW (row, length) {
        span position = row_of(op.positions, row);
        PT_EACH_COL (col, op.x.cols, pack_size) {
            pack sum =
                sum_rows<Fast>(op.x, col, n_sequences, [=](int64_t i) { return i * length + row; });
            store(position, col, load(position, col) + sum);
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
    PT_RETURN_IF_FAILED(sort_rows(q, sorted, e.tokens, rows));
    PT_RETURN_IF_FAILED(launch_over(q, fast ? sum_uniform_slabs<true> : sum_uniform_slabs<false>,
                                    {slabs.rows, cols}, e.x, sorted, slabs));
    PT_RETURN_IF_FAILED(launch_over(q, fast ? add_to_words<true> : add_to_words<false>,
                                    {rows, cols}, e, sorted, slabs));
    if (!e.positions.rows)
        return cudaSuccess;
    return launch_over(q, fast ? add_to_positions<true> : add_to_positions<false>,
                       {e.seq_length, cols}, e, pt_ceil_div(rows, e.seq_length));
}

} // namespace pt
