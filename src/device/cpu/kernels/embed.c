/* Looking ids up in a table, and adding gradients back. */
#include "device/cpu/kernels/kernels.h"
#include "device/workspace.h"

static void look_up_rows(const void *job, pt_task task)
{
    const pt_embed_op *op = job;
    float scale = pt_scale_of(op->scale);
    for (int64_t row = task.first; row < task.end; row++) {
        int64_t found = pt_embed_row(op, row);
        span x = row_of(op->x, row), from = found < 0 ? (span){0} : row_of(op->table, found);
        for (int64_t col = 0; col < x.count; col += LANES)
            store(x, col,
                  op->add ? load(x, col) + load(from, col) * scale : load(from, col) * scale);
    }
}

void KERNEL(embed)(const pt_runner *runner, const pt_op *op)
{
    pt_matrix x = op->embed.x;
    pt_pool_run(runner->pool, look_up_rows, &op->embed, x.rows, pt_pool_grain(x.cols));
}

enum { NO_ROW = -1 };

/* A hash table with a list of rows for each id, so that one task sums all of them, in order. */
typedef struct {
    const pt_embed_op *op;
    int64_t *first_row; /* For each slot, the first row with its token. */
    int64_t *next_row;  /* For each row, the next with the same token. */
} id_lists;

static id_lists list_rows(const pt_embed_op *op, int64_t *workspace, int64_t n_slots)
{
    id_lists lists = {op, workspace, workspace + n_slots};
    for (int64_t slot = 0; slot < n_slots; slot++)
        lists.first_row[slot] = NO_ROW;
    for (int64_t row = op->x.rows - 1; row >= 0; row--) {
        if (pt_embed_gradient_row(op, row) < 0)
            continue;
        int32_t id = op->ids[row];
        uint64_t slot = pt_random_mix(id) % n_slots;
        while (lists.first_row[slot] != NO_ROW && op->ids[lists.first_row[slot]] != id)
            slot = (slot + 1) % n_slots;
        lists.next_row[row] = lists.first_row[slot];
        lists.first_row[slot] = row;
    }
    return lists;
}

static void add_to_table(const void *job, pt_task task)
{
    const id_lists *lists = job;
    pt_matrix x = lists->op->x;
    float scale = pt_scale_of(lists->op->scale);
    for (int64_t slot = task.first; slot < task.end; slot++) {
        int64_t first = lists->first_row[slot];
        if (first == NO_ROW)
            continue;
        span to = row_of(lists->op->table, pt_embed_row(lists->op, first));
        for (int64_t col = 0; col < x.cols; col += LANES) {
            vec sum = {0};
            for (int64_t row = first; row != NO_ROW; row = lists->next_row[row])
                sum += load(row_of(x, row), col);
            store(to, col, load(to, col) + sum * scale);
        }
    }
}

void KERNEL(embed_backward)(const pt_runner *runner, const pt_op *op)
{
    const pt_embed_op *embed = &op->embed;
    int64_t n_slots = pt_workspace_token_slots(embed->x), grain = pt_pool_grain(embed->x.cols);
    if (n_slots == 0)
        return;
    id_lists lists = list_rows(embed, op->workspace, n_slots);
    pt_pool_run(runner->pool, add_to_table, &lists, n_slots, grain);
}
