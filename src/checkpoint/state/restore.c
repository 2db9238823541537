#include "checkpoint/state/restore.h"

#include "base/count.h"
#include "checkpoint/state/saved_arrays.h"
#include "device/low_precision_state.h"
#include "exec/state.h"

/* The staging memory holds this many floats, and after them their low-precision form and its
 * exponents. */
enum { MOST_AT_ONCE = PT_STAGING_BYTES / 8, HALF_A_STEP = 0x8000 };

typedef struct {
    const pt_executor *executor;
    pt_reader *saved;
    const pt_slot *slot;
    int array;
    pt_dtype dtype;
    pt_found_array source;
} moment;

/* Reads a moment's `range`, which counts within the rank's part of the tensor. */
static pt_status read_part(const moment *m, pt_range range, bool as_floats, void *out,
                           pt_error *err)
{
    while (range.count) {
        pt_box box =
            pt_tensor_box(m->slot->tensor, &m->executor->plan->mesh, m->executor->rank, range);
        PT_TRY(as_floats ? pt_reader_read_floats(m->saved, m->source.array, box, out, err)
                         : pt_reader_read(m->saved, m->source.array, box, out, err));
        int64_t count = box.rows * box.cols;
        out = pt_offset(out, count * pt_dtype_bytes(as_floats ? PT_F32 : m->dtype));
        range = (pt_range){range.first + count, range.count - count};
    }
    return PT_OK;
}

/* Quantises moments with a scale for each block. Values that were saved from such blocks come back
 * exactly, since no exponent comes out larger. */
static void scale_blocks(const moment *m, const float *forms, int64_t count, void *codes,
                         uint8_t *exponents)
{
    pt_state_part part = m->array == PT_V ? PT_SECOND_MOMENT : PT_FIRST_MOMENT;
    for (int64_t first = 0; first < count; first += PT_MOMENT_BLOCK) {
        int64_t end = pt_min(first + PT_MOMENT_BLOCK, count);
        float largest = 0;
        for (int64_t i = first; i < end; i++)
            largest = fabsf(forms[i]) > largest ? fabsf(forms[i]) : largest;
        int exponent = *exponents++ = (uint8_t)pt_scaled_exponent(m->dtype, largest);
        for (int64_t i = first; i < end; i++) {
            float stored = pt_scaled_round(m->dtype, part, forms[i], exponent, HALF_A_STEP);
            if (m->dtype == PT_FP8)
                ((uint8_t *)codes)[i] = (uint8_t)pt_fp8_code(stored);
            else
                ((uint16_t *)codes)[i] = pt_f32_to_f16(stored);
        }
    }
}

static pt_status store(const moment *m, int array, int64_t element, const void *from, int64_t bytes,
                       pt_error *err)
{
    void *to = pt_state_address(m->executor, m->slot->unit, array, element);
    return pt_executor_transfer(m->executor,
                                (pt_transfer_op){.to = to, .from = from, .bytes = bytes}, err);
}

static pt_status convert(const moment *m, pt_range range, int64_t element, pt_error *err)
{
    float *values = m->executor->staging;
    uint16_t *low_precision = (uint16_t *)(values + MOST_AT_ONCE);
    uint8_t *exponents = (uint8_t *)(low_precision + MOST_AT_ONCE);
    bool scaled = pt_moment_is_scaled(m->dtype);
    PT_TRY(read_part(m, range, true, values, err));
    for (int64_t i = 0; i < range.count && m->array == PT_V && scaled != m->source.is_root; i++)
        values[i] = scaled ? sqrtf(values[i]) : values[i] * values[i];
    for (int64_t i = 0; i < range.count && m->dtype == PT_BF16; i++)
        low_precision[i] = pt_f32_to_bf16(values[i]);
    if (scaled) {
        scale_blocks(m, values, range.count, low_precision, exponents);
        PT_TRY(store(m, m->array == PT_M ? PT_M_EXPONENTS : PT_V_EXPONENTS, element, exponents,
                     pt_ceil_div(range.count, PT_MOMENT_BLOCK), err));
    }
    return store(m, m->array, element, m->dtype == PT_F32 ? (void *)values : low_precision,
                 range.count * pt_dtype_bytes(m->dtype), err);
}

static bool needs_converting(const moment *m)
{
    return m->source.array->dtype != m->dtype || m->source.is_root || pt_moment_is_scaled(m->dtype);
}

static pt_status restore_span(const moment *m, pt_range range, int64_t element, pt_error *err)
{
    const pt_executor *executor = m->executor;
    if (needs_converting(m))
        return convert(m, range, element, err);
    if (executor->device->host_addressable)
        return read_part(m, range, false,
                         pt_state_address(executor, m->slot->unit, m->array, element), err);
    PT_TRY(read_part(m, range, false, executor->staging, err));
    return store(m, m->array, element, executor->staging, range.count * pt_dtype_bytes(m->dtype),
                 err);
}

static pt_status restore_moment(moment m, pt_arena *arena, pt_error *err)
{
    const pt_executor *executor = m.executor;
    const pt_unit *unit = &executor->stage->units[m.slot->unit];
    m.dtype = m.array == PT_M ? unit->precision.m : unit->precision.v;
    m.source = pt_saved_find(arena, &m.saved->manifest, m.slot->tensor, m.array);
    if (!m.source.array)
        return PT_OK;

    /* Long spans let the reader put whole blocks straight into their places. */
    bool is_direct = executor->device->host_addressable && !needs_converting(&m);
    pt_range shard = pt_executor_shard(executor, m.slot->unit, unit->placement.optimizer);
    pt_range held = pt_shard_overlap(&executor->plan->mesh, executor->rank, shard, m.slot);
    for (pt_range left = {held.first - shard.first, held.count}; left.count;) {
        pt_range span = pt_state_take_span(executor, m.slot->unit, &left,
                                           is_direct ? left.count : MOST_AT_ONCE);
        PT_TRY(restore_span(&m, (pt_range){shard.first + span.first - m.slot->offset, span.count},
                            span.first, err));
    }
    return PT_OK;
}

pt_status pt_restore_moments(const pt_executor *executor, pt_reader *saved, pt_error *err)
{
    pt_arena arena = {0};
    pt_status status = PT_OK;
    for (const pt_unit *u = executor->stage->units;
         u < executor->stage->units + executor->stage->n_units; u++)
        for (int array = PT_M; array <= PT_V; array++)
            for (int i = 0; i < u->n_slots && status == PT_OK; i++)
                if (pt_tensor_has_array(u->slots[i]->tensor, array))
                    status = restore_moment((moment){.executor = executor,
                                                     .saved = saved,
                                                     .slot = u->slots[i],
                                                     .array = array},
                                            &arena, err);
    pt_arena_free(&arena);
    return status;
}

static void clear(const pt_executor *executor, int buffer)
{
    int64_t bytes = executor->stage->buffers[buffer].bytes;
    for (int64_t at = 0; at < bytes; at += PT_STAGING_BYTES) {
        pt_transfer_op part = {.to = pt_offset(pt_executor_buffer(executor, buffer), at),
                               .from = executor->staging,
                               .bytes = pt_min(PT_STAGING_BYTES, bytes - at)};
        pt_launch(executor->device->main, &(pt_op){PT_OP_TRANSFER, .transfer = part});
    }
}

pt_status pt_restore_nothing(const pt_executor *executor, pt_error *err)
{
    const pt_stage *stage = executor->stage;
    memset(executor->staging, 0, PT_STAGING_BYTES);
    clear(executor, stage->amax_history);
    for (int unit = 0; unit < stage->n_units; unit++) {
        for (int array = PT_M; array < PT_STATE_ARRAYS; array++) {
            clear(executor, stage->unit_buffers[unit].state[array]);
            clear(executor, stage->unit_buffers[unit].offloaded[array]);
        }
    }
    return pt_executor_wait(executor, err);
}

/* Reads a tensor's FP8 amax history. One of another length is not loaded. */
static pt_status read_amaxes(const pt_model *model, pt_reader *saved, pt_arena *arena,
                             pt_matrix history, pt_error *err)
{
    int64_t count = history.rows * PT_AMAXES_A_TENSOR;
    float *columns = PT_NEW(arena, float, count), *all = history.data;
    for (int64_t row = 0; row < model->n_tensors; row++) {
        const pt_saved_array *array =
            pt_manifest_find(&saved->manifest, pt_saved_amaxes_name(arena, &model->tensors[row]));
        if (!array || array->rows * array->cols != count)
            continue;
        PT_TRY(pt_reader_read_floats(saved, array,
                                     (pt_box){.first = 0, .rows = 1, .cols = count, .pitch = count},
                                     columns, err));
        for (int64_t i = 0; i < count; i++)
            all[i / PT_AMAXES_A_TENSOR * history.stride + row * PT_AMAXES_A_TENSOR +
                i % PT_AMAXES_A_TENSOR] = columns[i];
    }
    return PT_OK;
}

pt_status pt_restore_amaxes(const pt_executor *executor, pt_reader *saved, pt_error *err)
{
    pt_arena arena = {0};
    pt_matrix history = pt_plan_amax_history(executor->plan, NULL);
    int64_t bytes = history.rows * history.cols * (int64_t)sizeof(float);
    history.data = PT_NEW(&arena, char, bytes);
    pt_status status =
        bytes ? read_amaxes(&executor->plan->model, saved, &arena, history, err) : PT_OK;
    for (int64_t at = 0; at < bytes && status == PT_OK; at += PT_STAGING_BYTES) {
        pt_transfer_op part = {.to = pt_offset(pt_executor_amaxes(executor, 0, 1).data, at),
                               .from = executor->staging,
                               .bytes = pt_min(PT_STAGING_BYTES, bytes - at)};
        memcpy(executor->staging, pt_offset(history.data, at), (size_t)part.bytes);
        status = pt_executor_transfer(executor, part, err);
    }
    pt_arena_free(&arena);
    return status;
}
