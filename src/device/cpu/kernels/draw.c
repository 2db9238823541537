/* Random fills, the normal one by pt_random_normal() on vectors. Every element takes the same path,
 * whatever its lane, so its bits depend on its index alone. */
#include "device/cpu/kernels/functions.h"
#include "device/cpu/run.h"

/* Random bits are made this far ahead, since a vector cannot be loaded straight after its lanes
 * were stored. */
enum { BATCH = 16 * LANES };

/* Finds ln x for normal positive x = m·2ᵉ with m in [√½, √2), by the series of 2·atanh((m - 1)/(m +
 * 1)). */
INLINE vec logarithm(vec x)
{
    const int32_t root_half = 0x3f3504f3;
    ivec above = (ivec)x - root_half;
    vec m = (vec)((above & 0x7fffff) + root_half), s = (m - 1) / (m + 1), z = s * s;
    vec series = (((z * (2.0f / 9) + 2.0f / 7) * z + 2.0f / 5) * z + 2.0f / 3) * z + 2;
    return __builtin_convertvector(above >> 23, vec) * 0.693147181f + s * series;
}

/* Finds cos x for x in [0, 2π], as the sine of |x - π| - π/2. */
INLINE vec cosine(vec x)
{
    vec r = (vec)((uvec)(x - 3.14159265f) & 0x7fffffff) - 1.57079633f, z = r * r;
    vec series = (z * (-1.0f / 39916800) + 1.0f / 362880) * z - 1.0f / 5040;
    return r + r * z * ((series * z + 1.0f / 120) * z - 1.0f / 6);
}

INLINE vec floats_of(const uint32_t *bits)
{
    uvec lanes;
    memcpy(&lanes, bits, sizeof lanes);
    return __builtin_convertvector(lanes, vec);
}

static void draw_normal(const pt_fill_op *op, span out, int64_t first)
{
    uint32_t high[BATCH], low[BATCH];
    for (int64_t col = 0; col < out.count; col += LANES)
        for (int64_t i = col; i < col + LANES; i++) {
            uint64_t bits = pt_random_at(op->key, first + i);
            high[i] = (uint32_t)(bits >> 32);
            low[i] = (uint32_t)bits;
        }
    for (int64_t col = 0; col < out.count; col += LANES) {
        vec radius = vec_sqrt(-2 * logarithm((floats_of(high + col) + 1) * 0x1p-32f));
        vec normal = radius * cosine(floats_of(low + col) * (6.2831853f * 0x1p-32f));
        store(out, col, op->mean + op->std * normal);
    }
}

static void draw_uniform(const pt_fill_op *op, span out, int64_t first)
{
    for (int64_t col = 0; col < out.count; col++)
        pt_float_store(out.dtype, out.data, col,
                       op->mean + op->std * pt_fill_uniform(op->key, first + col));
}

static void draw_elements(const void *job, pt_task task)
{
    const pt_fill_op *op = job;
    int64_t cols = op->out.cols, row = task.first / cols, col = task.first % cols;
    for (int64_t at = task.first, count; at < task.end; at += count) {
        count = pt_min(pt_min(cols - col, task.end - at), BATCH);
        (op->uniform ? draw_uniform : draw_normal)(op, span_of(op->out, row, col, count),
                                                   op->first + row * op->pitch + col);
        col = col + count < cols ? col + count : 0;
        row += col == 0;
    }
}

void pt_kernel_draw(const pt_runner *runner, const pt_op *op)
{
    pt_matrix out = op->fill.out;
    if (out.rows > 0 && out.cols > 0)
        pt_pool_run(runner->pool, draw_elements, &op->fill, out.rows * out.cols, pt_pool_grain(4));
}
