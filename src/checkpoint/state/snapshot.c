#include "checkpoint/state/snapshot.h"

#include "base/count.h"
#include "checkpoint/state/saved_arrays.h"
#include "device/low_precision_state.h"
#include "exec/state.h"

/* A master that is stored as a 16-bit remainder is saved with the help of its bf16 weight. */
enum { WEIGHT = PT_STATE_ARRAYS, N_ROWS, AMAXES = -1 };

/* A unit's arrays on the host, each from the start of the rank's share. */
typedef struct {
    const void *rows[N_ROWS];
} unit_view;

/* Where an entry's elements come from. */
typedef struct {
    int unit, array;
    int64_t first; /* The offset into the share; for AMAXES, the column. */
} origin;

struct pt_snapshot {
    const pt_executor *executor;
    pt_arena *arena;
    unit_view *views;
    const float *amaxes;

    pt_transfer_op *copies;
    pt_shard_entry *entries;
    origin *origins;
    int64_t n_copies, n_entries, n_origins;
    char *memory; /* The free part of the host's copy; NULL to copy nothing. */
};

static int n_arrays_saved(const pt_config *config)
{
    return config->checkpoint.save_optim ? PT_STATE_ARRAYS : PT_MASTER + 1;
}

static int64_t share_count(const pt_stage *stage, int unit)
{
    return stage->units[unit].count /
           pt_mesh_size(&stage->plan->mesh, stage->units[unit].placement.data);
}

/* The buffer that holds one of a unit's arrays, or PT_NO_BUFFER if that array is not saved. */
static int buffer_of(const pt_stage *stage, int unit, int row)
{
    const pt_unit_buffers *buffers = &stage->unit_buffers[unit];
    if (!pt_tensor_is_saved(stage->units[unit].slots[0]->tensor, stage->plan->config))
        return PT_NO_BUFFER;
    if (row == WEIGHT)
        return stage->units[unit].precision.master == PT_REMAINDER ? buffers->weights
                                                                   : PT_NO_BUFFER;
    return row < n_arrays_saved(stage->plan->config) ? buffers->state[row] : PT_NO_BUFFER;
}

/* The host memory for one of a unit's arrays. Adam's v can end before the share does. */
static int64_t row_bytes(const pt_stage *stage, int unit, int row)
{
    const pt_buffer *buffer = &stage->buffers[buffer_of(stage, unit, row)];
    int offloaded = row == WEIGHT ? PT_NO_BUFFER : stage->unit_buffers[unit].offloaded[row];
    int64_t bytes = pt_min(pt_buffer_bytes(buffer, share_count(stage, unit)),
                           buffer->bytes + stage->buffers[offloaded].bytes);
    return pt_round_up(bytes, PT_BUFFER_ALIGNMENT);
}

int64_t pt_snapshot_bytes(const pt_stage *stage)
{
    int64_t bytes = stage->buffers[stage->amax_history].bytes;
    for (int unit = 0; unit < stage->n_units; unit++)
        for (int row = 0; row < N_ROWS; row++)
            bytes += row_bytes(stage, unit, row);
    return bytes;
}

static void add_copy(pt_snapshot *s, int64_t offset_bytes, const void *from, int64_t bytes)
{
    if (bytes > 0)
        *PT_PUSH(s->arena, s->copies, s->n_copies) =
            (pt_transfer_op){.to = s->memory + offset_bytes, .from = from, .bytes = bytes};
}

static const void *view_row(pt_snapshot *s, int unit, int row)
{
    const pt_executor *executor = s->executor;
    const pt_stage *stage = executor->stage;
    const pt_unit_buffers *buffers = &stage->unit_buffers[unit];
    const pt_buffer *buffer = &stage->buffers[buffer_of(stage, unit, row)];
    pt_piece weights = {.buffer = buffers->weights,
                        .sharded = stage->units[unit].placement.optimizer};
    pt_range share = pt_executor_share(executor, unit);
    share.first -= pt_executor_shard(executor, unit, weights.sharded).first;
    const void *start =
        row == WEIGHT
            ? pt_matrix_cols(pt_executor_piece(executor, unit, weights), share.first, 0).data
            : pt_state_address(executor, unit, row, share.first);
    if (!s->memory)
        return start;

    int64_t bytes = pt_buffer_bytes(buffer, share.count),
            before = pt_buffer_bytes(buffer, share.first);
    if (row == WEIGHT || buffers->offloaded[row] == PT_NO_BUFFER) {
        add_copy(s, 0, start, pt_min(bytes, buffer->bytes - before));
    } else {
        int64_t on_host = pt_max(share.first, buffers->n_resident);
        int64_t resident_bytes = pt_min(pt_buffer_bytes(buffer, on_host) - before, bytes);
        add_copy(s, 0, start, resident_bytes);
        add_copy(s, resident_bytes, pt_state_address(executor, unit, row, on_host),
                 bytes - resident_bytes);
    }
    const void *copy = s->memory;
    s->memory += row_bytes(stage, unit, row);
    return copy;
}

static pt_dtype stored_dtype(pt_precision precision, int array)
{
    return array == PT_MASTER ? precision.master : array == PT_M ? precision.m : precision.v;
}

/* The smallest type that holds every value of an array exactly, wherever its scaling block
 * began. */
static pt_dtype saved_dtype(pt_precision precision, int array)
{
    pt_dtype dtype = stored_dtype(precision, array);
    if (dtype == PT_FP8)
        return PT_BF16;
    return dtype == PT_REMAINDER || (dtype == PT_F16 && array != PT_MASTER) ? PT_F32 : dtype;
}

double pt_snapshot_saved_bytes(const pt_plan *plan)
{
    int64_t n_amaxes = pt_plan_amax_history(plan, NULL).rows * PT_AMAXES_A_TENSOR;
    double bytes = 0;
    for (int row = 0; row < plan->model.n_tensors; row++) {
        const pt_tensor *tensor = &plan->model.tensors[row];
        pt_precision precision = pt_tensor_precision(tensor, plan->config);
        for (int array = PT_MASTER; array <= PT_V && array < n_arrays_saved(plan->config); array++)
            if (pt_tensor_is_saved(tensor, plan->config) && pt_tensor_has_array(tensor, array))
                bytes += (double)pt_tensor_count(tensor) *
                         (double)pt_dtype_bytes(saved_dtype(precision, array));
        bytes += tensor->is_quantised ? (double)n_amaxes * sizeof(float) : 0;
    }
    return bytes;
}

static void add_entry(pt_snapshot *s, pt_saved_array array, pt_box box, origin from)
{
    *PT_PUSH(s->arena, s->entries, s->n_entries) = (pt_shard_entry){.array = array, .box = box};
    *PT_PUSH(s->arena, s->origins, s->n_origins) = from;
}

static void add_boxes(pt_snapshot *s, const pt_slot *slot, int array, pt_range range)
{
    const pt_executor *executor = s->executor;
    const pt_unit *unit = &executor->stage->units[slot->unit];
    const pt_tensor *tensor = slot->tensor;
    while (range.count) {
        pt_box box = pt_tensor_box(tensor, &executor->plan->mesh, executor->rank,
                                   (pt_range){range.first - slot->offset, range.count});
        const char *name = pt_saved_name(s->arena, tensor, array,
                                         pt_moment_is_scaled(stored_dtype(unit->precision, array)));
        add_entry(s,
                  (pt_saved_array){.name = name,
                                   .dtype = saved_dtype(unit->precision, array),
                                   .rows = tensor->rows,
                                   .cols = tensor->cols},
                  box,
                  (origin){.unit = slot->unit,
                           .array = array,
                           .first = range.first - pt_executor_share(executor, slot->unit).first});
        range = (pt_range){range.first + box.rows * box.cols, range.count - box.rows * box.cols};
    }
}

static void add_array(pt_snapshot *s, int index, int array)
{
    const pt_executor *executor = s->executor;
    const pt_unit *unit = &executor->stage->units[index];
    for (const pt_stretch *st = unit->stretches; st < unit->stretches + unit->n_stretches; st++) {
        pt_range own = pt_range_overlap(pt_executor_share(executor, index), st->range);
        for (int i = 0; i < unit->n_slots && pt_groups_is_first(&executor->groups, st->copies); i++)
            if (pt_tensor_has_array(unit->slots[i]->tensor, array))
                add_boxes(
                    s, unit->slots[i], array,
                    pt_shard_overlap(&executor->plan->mesh, executor->rank, own, unit->slots[i]));
    }
}

/* Every rank has the same amax history. */
static void add_amaxes(pt_snapshot *s)
{
    const pt_plan *plan = s->executor->plan;
    pt_matrix history = pt_executor_amaxes(s->executor, 0, pt_plan_amax_history(plan, NULL).rows);
    if (!history.rows || s->executor->rank != 0)
        return;
    s->amaxes = s->memory ? (const float *)s->memory : history.data;
    if (s->memory)
        add_copy(s, 0, history.data, history.rows * history.cols * (int64_t)sizeof(float));
    int64_t count = history.rows * PT_AMAXES_A_TENSOR;
    for (int64_t row = 0; row < plan->model.n_tensors; row++) {
        const pt_tensor *tensor = &plan->model.tensors[row];
        if (tensor->is_quantised)
            add_entry(s,
                      (pt_saved_array){.name = pt_saved_amaxes_name(s->arena, tensor),
                                       .dtype = PT_F32,
                                       .rows = history.rows,
                                       .cols = PT_AMAXES_A_TENSOR},
                      (pt_box){.first = 0, .rows = 1, .cols = count, .pitch = count},
                      (origin){.array = AMAXES, .first = row * PT_AMAXES_A_TENSOR});
    }
}

pt_status pt_snapshot_open(pt_snapshot **out, pt_arena *arena, const pt_executor *executor,
                           bool copies, pt_error *err)
{
    const pt_stage *stage = executor->stage;
    pt_device *device = executor->device;
    pt_snapshot *s = *out = PT_NEW(arena, pt_snapshot, 1);
    *s = (pt_snapshot){
        .executor = executor, .arena = arena, .views = PT_NEW(arena, unit_view, stage->n_units)};
    if (copies || !device->host_addressable || stage->pool_bytes[PT_OFFLOADED]) {
        void *memory = NULL;
        PT_TRY(
            device->api->alloc(device, PT_STAGING_MEMORY, pt_snapshot_bytes(stage), &memory, err));
        /* The pages are touched now, so that the first save does not wait for them. */
        s->memory = memset(memory, 0, (size_t)pt_snapshot_bytes(stage));
    }
    for (int unit = 0; unit < stage->n_units; unit++)
        for (int row = 0; row < N_ROWS; row++)
            if (buffer_of(stage, unit, row) != PT_NO_BUFFER)
                s->views[unit].rows[row] = view_row(s, unit, row);
    add_amaxes(s);
    for (int is_16_bit = 0; is_16_bit < 2; is_16_bit++)
        for (int unit = 0; unit < stage->n_units; unit++)
            for (int array = PT_MASTER; array <= PT_V; array++)
                if (buffer_of(stage, unit, array) != PT_NO_BUFFER &&
                    (saved_dtype(stage->units[unit].precision, array) != PT_F32) == is_16_bit)
                    add_array(s, unit, array);
    return PT_OK;
}

static void write_scaled(const unit_view *view, int array, pt_dtype dtype, pt_range elements,
                         void *out)
{
    const uint8_t *exponents = view->rows[array == PT_M ? PT_M_EXPONENTS : PT_V_EXPONENTS];
    const uint8_t *codes = view->rows[array];
    const uint16_t *halves = view->rows[array];
    for (int64_t i = 0, at = elements.first; i < elements.count; i++, at++) {
        float stored = dtype == PT_FP8 ? pt_fp8_value(codes[at]) : pt_f16_to_f32(halves[at]);
        float form = pt_scaled_moment(PT_FIRST_MOMENT, stored, exponents[at / PT_MOMENT_BLOCK]);
        if (dtype == PT_FP8)
            ((uint16_t *)out)[i] = (uint16_t)(pt_bits_of_f32(form) >> 16);
        else
            ((float *)out)[i] = form;
    }
}

static void write_elements(const void *context, int64_t entry, pt_range elements, void *out)
{
    const pt_snapshot *s = context;
    origin from = s->origins[entry];
    float *floats = out;
    if (from.array == AMAXES) {
        int64_t stride = pt_plan_amax_history(s->executor->plan, NULL).stride;
        for (int64_t i = 0, at = elements.first; i < elements.count; i++, at++)
            floats[i] =
                s->amaxes[at / PT_AMAXES_A_TENSOR * stride + from.first + at % PT_AMAXES_A_TENSOR];
        return;
    }
    const unit_view *view = &s->views[from.unit];
    pt_dtype dtype = stored_dtype(s->executor->stage->units[from.unit].precision, from.array);
    elements.first += from.first;
    if (dtype == PT_REMAINDER) {
        const uint16_t *weights = view->rows[WEIGHT], *remainders = view->rows[PT_MASTER];
        for (int64_t i = 0, at = elements.first; i < elements.count; i++, at++)
            floats[i] = pt_remainder_join(pt_bf16_to_f32(weights[at]), remainders[at]);
    } else if (from.array != PT_MASTER && pt_moment_is_scaled(dtype)) {
        write_scaled(view, from.array, dtype, elements, out);
    } else {
        int64_t width = pt_dtype_bytes(dtype);
        memcpy(out, pt_offset(view->rows[from.array], elements.first * width),
               (size_t)(elements.count * width));
    }
}

pt_status pt_snapshot_take(const pt_snapshot *s, pt_shard *out, pt_error *err)
{
    for (int64_t i = 0; i < s->n_copies; i++)
        pt_launch(s->executor->device->main, &(pt_op){PT_OP_TRANSFER, .transfer = s->copies[i]});
    *out = (pt_shard){.number = s->executor->rank,
                      .entries = s->entries,
                      .n_entries = s->n_entries,
                      .source = write_elements,
                      .context = s};
    return pt_executor_wait(s->executor, err);
}
