/* Laying out the keys and values of multi-latent attention. */
#include "device/cpu/kernels/kernels.h"

/* Where one head of one token lies. Its key is a start of its own, and then the shared end. */
typedef struct {
    span key_start, key_end, value, expanded_start, expanded_value;
} head_spans;

INLINE head_spans head_at(const pt_latent_keys_op *op, int64_t row, int64_t head)
{
    int64_t key_width = op->k.cols / op->n_heads, value_width = op->v.cols / op->n_heads;
    int64_t own = key_width - op->shared.cols, first = head * (own + value_width);
    return (head_spans){
        span_of(op->k, row, head * key_width, own),
        span_of(op->k, row, head * key_width + own, op->shared.cols),
        span_of(op->v, row, head * value_width, value_width),
        span_of(op->expanded, row, first, own),
        span_of(op->expanded, row, first + own, value_width),
    };
}

INLINE void copy_span(span to, span from)
{
    for (int64_t col = 0; col < to.count; col += LANES)
        store(to, col, load(from, col));
}

static void lay_out_rows(const void *job, pt_task task)
{
    const pt_latent_keys_op op = *(const pt_latent_keys_op *)job;
    for (int64_t row = task.first; row < task.end; row++)
        for (int64_t head = 0; head < op.n_heads; head++) {
            head_spans at = head_at(&op, row, head);
            copy_span(at.key_start, at.expanded_start);
            copy_span(at.key_end, row_of(op.shared, row));
            copy_span(at.value, at.expanded_value);
        }
}

void KERNEL(latent_keys)(const pt_runner *runner, const pt_op *op)
{
    const pt_latent_keys_op *keys = &op->latent_keys;
    pt_pool_run(runner->pool, lay_out_rows, keys, keys->k.rows, pt_pool_grain(keys->expanded.cols));
}

static void gather_rows(const void *job, pt_task task)
{
    const pt_latent_keys_op op = *(const pt_latent_keys_op *)job;
    for (int64_t row = task.first; row < task.end; row++) {
        for (int64_t head = 0; head < op.n_heads; head++) {
            head_spans at = head_at(&op, row, head);
            copy_span(at.expanded_start, at.key_start);
            copy_span(at.expanded_value, at.value);
        }
        for (int64_t col = 0; col < op.shared.cols; col += LANES) {
            vec sum = {0};
            for (int64_t head = 0; head < op.n_heads; head++)
                sum += load(head_at(&op, row, head).key_end, col);
            store(row_of(op.shared, row), col, sum);
        }
    }
}

void KERNEL(latent_keys_backward)(const pt_runner *runner, const pt_op *op)
{
    const pt_latent_keys_op *keys = &op->latent_keys;
    pt_pool_run(runner->pool, gather_rows, keys, keys->k.rows, pt_pool_grain(keys->expanded.cols));
}
