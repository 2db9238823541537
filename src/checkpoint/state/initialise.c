#include "checkpoint/state/initialise.h"

#include <math.h>

#include "base/count.h"
#include "exec/state.h"
#include "model/rope.h"

enum { STAGING_FLOATS = PT_STAGING_BYTES / sizeof(float) };

typedef struct {
    const pt_executor *executor;
    pt_table_rows rows;
    pt_weight_source *weights;
} source;

/* Copies the staging memory to the device, and waits until it can be filled again. */
static pt_status upload(const pt_executor *executor, float *to, int64_t count, pt_error *err)
{
    pt_transfer_op transfer = {
        .to = to, .from = executor->staging, .bytes = count * (int64_t)sizeof *to};
    return pt_executor_transfer(executor, transfer, err);
}

static pt_status upload_rope_table(const pt_executor *executor, pt_error *err)
{
    const pt_config *config = executor->plan->config;
    int64_t width = pt_rope_width(&config->model), length = pt_rope_n_rows(config);
    float *table = pt_executor_buffer(executor, executor->stage->rope_table);
    if (width > STAGING_FLOATS)
        return pt_fail(err, PT_ERR_INPUT, "a head may rotate at most %d columns", STAGING_FLOATS);
    for (int64_t first = 0; width && first < length; first += STAGING_FLOATS / width) {
        int64_t count = pt_min(STAGING_FLOATS / width, length - first);
        pt_rope_fill(config, first, count, executor->staging);
        PT_TRY(upload(executor, table + first * width, count * width, err));
    }
    return PT_OK;
}

static pt_status load(const source *s, const pt_tensor *tensor, pt_box box, float *out,
                      pt_error *err)
{
    if (s->executor->device->host_addressable) {
        PT_TRY(pt_executor_wait(s->executor, err));
        return pt_weight_source_read(s->weights, tensor, box, out, err);
    }
    PT_TRY(pt_weight_source_read(s->weights, tensor, box, s->executor->staging, err));
    return upload(s->executor, out, box.rows * box.cols, err);
}

/* No op draws the time constants of recurrent layers, which are few. `box` is one row. */
static pt_status draw_time_constants(const pt_executor *executor, pt_draw kind, uint64_t key,
                                     pt_box box, float *out, pt_error *err)
{
    float *values = executor->staging;
    for (int64_t i = 0; i < box.cols; i++) {
        double unit = (double)(pt_random_at(key, (uint64_t)(box.first + i)) >> 11) * 0x1p-53;
        values[i] =
            (float)log(kind == PT_DECAY_RATE_DRAW ? 1 + 15 * unit : expm1(0.001 * pow(100, unit)));
    }
    return upload(executor, out, box.cols, err);
}

static pt_status draw(const pt_executor *executor, const pt_tensor *tensor, pt_box box, float *out,
                      pt_error *err)
{
    uint64_t key = pt_random_named((uint64_t)executor->plan->config->rng.seed, tensor->name);
    if (tensor->init_draw == PT_DECAY_RATE_DRAW || tensor->init_draw == PT_TIME_STEP_DRAW)
        return draw_time_constants(executor, tensor->init_draw, key, box, out, err);
    pt_fill_op fill = {.out = pt_matrix_of(out, PT_F32, box.rows, box.cols),
                       .mean = tensor->init_mean,
                       .std = tensor->init_std,
                       .uniform = tensor->init_draw == PT_UNIFORM_DRAW,
                       .key = key,
                       .first = box.first,
                       .pitch = box.pitch};
    pt_launch(executor->device->main, &(pt_op){PT_OP_FILL, .fill = fill});
    return PT_OK;
}

/* Fills `out` with a range of the rank's part of a tensor. */
static pt_status fill_part(const source *s, const pt_tensor *tensor, pt_range range, float *out,
                           pt_error *err)
{
    const pt_plan *plan = s->executor->plan;
    bool is_given = pt_weight_source_has(s->weights, tensor);
    while (range.count) {
        pt_box box = pt_tensor_box(tensor, &plan->mesh, s->executor->rank, range);
        PT_TRY(is_given ? load(s, tensor, box, out, err)
                        : draw(s->executor, tensor, box, out, err));
        int64_t count = box.rows * box.cols;
        range = (pt_range){range.first + count, range.count - count};
        out += count;
    }
    return PT_OK;
}

/* The most elements of a span. The start-up buffer holds their fp32 values, and after them master
 * weights on their way to the host. */
static int64_t most_at_once(const pt_stage *stage)
{
    int64_t fitting = stage->buffers[stage->start_up].bytes / (2 * (int64_t)sizeof(float));
    return pt_min(fitting / PT_UNIT_ALIGNMENT * PT_UNIT_ALIGNMENT, STAGING_FLOATS);
}

/* Sets the masters and weights of a span of the shard, all resident or all offloaded. */
static pt_status fill_span(const source *s, const pt_slot *slot, pt_range span, pt_error *err)
{
    const pt_executor *executor = s->executor;
    const pt_unit_buffers *buffers = &executor->stage->unit_buffers[slot->unit];
    pt_optimizer_rows rows =
        pt_state_rows(executor, &(pt_state_action){.unit = slot->unit, .span = span});
    float *values = pt_executor_buffer(executor, executor->stage->start_up);
    PT_TRY(fill_part(s, slot->tensor, (pt_range){rows.range.first - slot->offset, span.count},
                     values, err));

    pt_update_op assign = {.master = rows.state[PT_MASTER],
                           .weight = rows.weight,
                           .direction = pt_matrix_of(values, PT_F32, 1, span.count),
                           .rule = PT_ASSIGN};
    pt_transfer_op store = {.to = assign.master.data,
                            .from = values + most_at_once(executor->stage),
                            .bytes = span.count * pt_dtype_bytes(assign.master.dtype)};
    bool is_offloaded =
        buffers->offloaded[PT_MASTER] != PT_NO_BUFFER && span.first >= buffers->n_resident;
    if (is_offloaded)
        assign.master.data = values + most_at_once(executor->stage);
    pt_launch(executor->device->main, &(pt_op){PT_OP_UPDATE, .update = assign});
    if (is_offloaded)
        pt_launch(executor->device->main, &(pt_op){PT_OP_TRANSFER, .transfer = store});
    return PT_OK;
}

/* Whether the file's bytes are exactly the master weights', so that one read can put them in
 * place. */
static bool loads_in_place(const source *s, const pt_slot *slot)
{
    const pt_stage *stage = s->executor->stage;
    const pt_unit_buffers *buffers = &stage->unit_buffers[slot->unit];
    return s->weights->from.saved && s->executor->device->host_addressable &&
           buffers->state[PT_MASTER] != PT_NO_BUFFER &&
           stage->buffers[buffers->state[PT_MASTER]].dtype == PT_F32 &&
           buffers->offloaded[PT_MASTER] == PT_NO_BUFFER;
}

static pt_status fill_in_place(const source *s, const pt_slot *slot, pt_range span, pt_error *err)
{
    pt_optimizer_rows rows =
        pt_state_rows(s->executor, &(pt_state_action){.unit = slot->unit, .span = span});
    pt_matrix master = rows.state[PT_MASTER];
    PT_TRY(fill_part(s, slot->tensor, (pt_range){rows.range.first - slot->offset, span.count},
                     master.data, err));
    if (rows.weight.rows)
        pt_launch(s->executor->device->main,
                  &(pt_op){PT_OP_COPY, .copy = {.to = rows.weight, .from = master, .add = false}});
    return PT_OK;
}

static pt_status fill_unit(const source *s, int index, pt_error *err)
{
    const pt_executor *executor = s->executor;
    const pt_unit *unit = &executor->stage->units[index];
    pt_range shard = pt_executor_shard(executor, index, unit->placement.optimizer);
    for (int i = 0; i < unit->n_slots; i++) {
        if (pt_tensor_is_adapter(unit->slots[i]->tensor) != (s->rows == PT_ADAPTER_ROWS))
            continue;
        pt_range held =
            pt_shard_overlap(&executor->plan->mesh, executor->rank, shard, unit->slots[i]);
        pt_range left = {held.first - shard.first, held.count};
        if (left.count && loads_in_place(s, unit->slots[i])) {
            PT_TRY(fill_in_place(s, unit->slots[i], left, err));
            continue;
        }
        while (left.count)
            PT_TRY(fill_span(
                s, unit->slots[i],
                pt_state_take_span(executor, index, &left, most_at_once(executor->stage)), err));
    }
    return PT_OK;
}

pt_status pt_initialise_weights(const pt_executor *executor, pt_table_rows rows, pt_weights from,
                                pt_error *err)
{
    pt_weight_source weights = {.from = from, .config = executor->plan->config};
    source s = {.executor = executor, .rows = rows, .weights = &weights};
    pt_status status = PT_OK;
    for (int unit = 0; unit < executor->stage->n_units && status == PT_OK; unit++)
        status = fill_unit(&s, unit, err);
    pt_arena_free(&weights.arena);
    return status;
}

pt_status pt_initialise_rest(const pt_executor *executor, const pt_progress *progress,
                             pt_error *err)
{
    pt_step_state *state = executor->staging;
    *state = (pt_step_state){.updates_done = progress->updates_done, .scaler = progress->scaler};
    pt_transfer_op counters = {
        .to = pt_executor_step_state(executor), .from = state, .bytes = sizeof *state};
    PT_TRY(pt_executor_transfer(executor, counters, err));
    for (int unit = 0; unit < executor->stage->n_units; unit++)
        if (executor->stage->units[unit].is_packed)
            pt_state_pack(executor, executor->device->main, unit);
    return upload_rope_table(executor, err);
}
