/* Cross-entropy and its gradient. A row comes from memory once; later passes find it in cache. */
#include <float.h>

#include "device/cpu/kernels/functions.h"
#include "device/cpu/kernels/kernels.h"

/* Short enough for an fp32 sum to lose nothing that matters. */
enum { RUN_COLS = 32 * LANES };

/* What the softmax takes for stored logits. */
INLINE vec formed(pt_logit_form form, vec x)
{
    if (form.scale != 0)
        x *= form.scale;
    return form.cap > 0 ? vec_capped(x, form.cap) : x;
}

/* The slope of formed(), from its value. */
INLINE vec form_slope(pt_logit_form form, vec value)
{
    return (form.cap > 0 ? vec_cap_slope(value, form.cap) : splat(1)) * pt_scale_of(form.scale);
}

/* NaN if any logit is not finite. */
static float largest_logit(span logits, pt_logit_form form)
{
    vec largest = splat(-FLT_MAX), poison = {0};
    for (int64_t col = 0; col < logits.count; col += LANES) {
        vec x = load(logits, col);
        largest = at_least(largest, within(logits, col, formed(form, x), -INFINITY));
        poison += x * 0;
    }
    return largest_lane(largest) + sum_lanes(poison);
}

static double sum_exponentials(span logits, pt_logit_form form, float largest, bool keep)
{
    double total = 0;
    for (int64_t first = 0; first < logits.count; first += RUN_COLS) {
        vec sum = {0};
        for (int64_t col = first; col < pt_min(first + RUN_COLS, logits.count); col += LANES) {
            vec exponential = vec_exp(formed(form, load(logits, col)) - largest);
            sum += within(logits, col, exponential, 0);
            if (keep)
                store(logits, col, exponential);
        }
        total += sum_lanes(sum);
    }
    return total;
}

static void find_stats(const void *job, pt_task task)
{
    const pt_logit_stats_op *op = job;
    for (int64_t row = task.first; row < task.end; row++) {
        span logits = row_of(op->logits, row);
        float largest = largest_logit(logits, op->form);
        op->stats[2 * row] = largest;
        op->stats[2 * row + 1] = (float)sum_exponentials(logits, op->form, largest, false);
    }
}

void KERNEL(logit_stats)(const pt_runner *runner, const pt_op *op)
{
    pt_matrix logits = op->logit_stats.logits;
    pt_pool_run(runner->pool, find_stats, &op->logit_stats, logits.rows,
                pt_pool_grain(logits.cols));
}

/* What the row adds to this part's sum. */
static double row_loss(const pt_cross_entropy_op *op, int64_t row)
{
    span logits = row_of(op->logits, row);
    if (op->labels[row] == PT_MASKED_LABEL) {
        for (int64_t col = 0; op->backward && col < logits.count; col += LANES)
            store(logits, col, splat(0));
        return 0;
    }
    int64_t label = pt_cross_entropy_label_col(op, row);
    pt_logit_form form = op->form;
    vec labelled =
        formed(form, splat(label < 0 ? 0 : pt_float_load(logits.dtype, logits.data, label)));
    /* A 16-bit row would round its exponentials, so they are computed again instead. */
    bool is_plain = pt_logit_form_is_plain(form);
    bool kept = op->backward && logits.dtype == PT_F32 && op->n_parts == 0 && is_plain;
    pt_softmax s;
    if (op->n_parts > 0) {
        s = pt_cross_entropy_combine(op, row);
    } else {
        s.largest = largest_logit(logits, form);
        s.total = sum_exponentials(logits, form, s.largest, kept);
    }
    double loss = label < 0 ? 0 : log(s.total) - ((double)labelled[0] - s.largest);
    if (!op->backward)
        return loss;

    float weight = pt_cross_entropy_weight(op, row), scale = (float)(weight / s.total);
    for (int64_t col = 0; col < logits.count; col += LANES) {
        vec x = formed(form, load(logits, col));
        vec gradient = (kept ? x : vec_exp(x - s.largest)) * scale;
        store(logits, col, is_plain ? gradient : gradient * form_slope(form, x));
    }
    if (label >= 0)
        pt_dtype_store(logits.dtype, logits.data, label,
                       weight * expm1(-loss) * form_slope(form, labelled)[0]);
    return loss;
}

static void find_losses(const void *job, pt_task task)
{
    const pt_op *op = job;
    double *losses = op->workspace;
    for (int64_t row = task.first; row < task.end; row++)
        losses[row] = row_loss(&op->cross_entropy, row);
}

void KERNEL(cross_entropy)(const pt_runner *runner, const pt_op *op)
{
    pt_matrix logits = op->cross_entropy.logits;
    pt_pool_run(runner->pool, find_losses, op, logits.rows, pt_pool_grain(logits.cols));
    const double *losses = op->workspace;
    pt_loss_sums *sums = op->cross_entropy.sums;
    pt_matrix log_probs = op->cross_entropy.log_probs;
    for (int64_t row = 0; log_probs.rows && row < logits.rows; row++)
        ((float *)log_probs.data)[row] = (float)-losses[row];
    for (int64_t row = 0; sums && row < logits.rows; row++) {
        sums->sum += losses[row];
        sums->n_targets += pt_cross_entropy_label_col(&op->cross_entropy, row) >= 0;
    }
}
