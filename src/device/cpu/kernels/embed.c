/* Looking tokens and positions up in their tables. */
#include "device/cpu/kernels/kernels.h"
#include "device/workspace.h"

static void look_up_rows(const void *job, pt_task task)
{
    const pt_embed_op *op = job;
    for (int64_t row = task.first; row < task.end; row++) {
        span x = row_of(op->x, row), word = row_of(op->words, op->tokens[row]);
        span position = row_of(op->positions, op->positions.rows ? row % op->seq_length : 0);
        for (int64_t col = 0; col < x.count; col += LANES)
            store(x, col, load(word, col) + load(position, col));
    }
}

void KERNEL(embed)(const pt_runner *runner, const pt_op *op)
{
    pt_matrix x = op->embed.x;
    pt_pool_run(runner->pool, look_up_rows, &op->embed, x.rows, pt_pool_grain(x.cols));
}

enum { NO_ROW = -1 };

/* A hash table with a list of rows for each token, so that one task sums all of them, in order. */
typedef struct {
    const pt_embed_op *op;
    int64_t *first_row; /* By slot. */
    int64_t *next_row;  /* By row. */
} token_lists;

static token_lists list_rows(const pt_embed_op *op, int64_t *workspace, int64_t n_slots)
{
    token_lists lists = {op, workspace, workspace + n_slots};
    for (int64_t slot = 0; slot < n_slots; slot++)
        lists.first_row[slot] = NO_ROW;
    for (int64_t row = op->x.rows - 1; row >= 0; row--) {
        int32_t token = op->tokens[row];
        uint64_t slot = pt_random_mix(token) % n_slots;
        while (lists.first_row[slot] != NO_ROW && op->tokens[lists.first_row[slot]] != token)
            slot = (slot + 1) % n_slots;
        lists.next_row[row] = lists.first_row[slot];
        lists.first_row[slot] = row;
    }
    return lists;
}

static void add_to_words(const void *job, pt_task task)
{
    const token_lists *lists = job;
    pt_matrix x = lists->op->x;
    for (int64_t slot = task.first; slot < task.end; slot++) {
        int64_t first = lists->first_row[slot];
        if (first == NO_ROW)
            continue;
        span word = row_of(lists->op->words, lists->op->tokens[first]);
        for (int64_t col = 0; col < x.cols; col += LANES) {
            vec sum = {0};
            for (int64_t row = first; row != NO_ROW; row = lists->next_row[row])
                sum += load(row_of(x, row), col);
            store(word, col, load(word, col) + sum);
        }
    }
}

static void add_to_positions(const void *job, pt_task task)
{
    const pt_embed_op op = *(const pt_embed_op *)job;
    for (int64_t first = task.first; first < task.end; first++) {
        span position = row_of(op.positions, first);
        for (int64_t col = 0; col < op.x.cols; col += LANES) {
            vec sum = {0};
            for (int64_t row = first; row < op.x.rows; row += op.seq_length)
                sum += load(row_of(op.x, row), col);
            store(position, col, load(position, col) + sum);
        }
    }
}

void KERNEL(embed_backward)(const pt_runner *runner, const pt_op *op)
{
    const pt_embed_op *embed = &op->embed;
    int64_t n_slots = pt_workspace_token_slots(embed->x), grain = pt_pool_grain(embed->x.cols);
    if (n_slots == 0)
        return;
    token_lists lists = list_rows(embed, op->workspace, n_slots);
    pt_pool_run(runner->pool, add_to_words, &lists, n_slots, grain);
    if (embed->positions.rows)
        pt_pool_run(runner->pool, add_to_positions, embed, pt_min(embed->seq_length, embed->x.rows),
                    grain);
}
