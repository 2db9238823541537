#include "exec/executor.h"

#include "base/count.h"
#include "exec/actions.h"
#include "exec/muon_round.h"

/* A stream that hands its ops to the device's prepare(), and runs none. */
typedef struct {
    pt_stream stream;
    pt_device *device;
    pt_status status;
    pt_error *err;
} preparer;

static void prepare_op(pt_stream *stream, const pt_op *op)
{
    preparer *p = (preparer *)stream;
    if (p->status == PT_OK)
        p->status = p->device->api->prepare(p->device, op, p->err);
}

/* Every microbatch launches the first one's ops. */
static bool has_new_products(const pt_action *action)
{
    return action->kind == PT_MUON_ROUND ||
           (pt_action_is_pass(action) && action->pass.microbatch == 0);
}

static pt_status prepare_list(pt_executor executor, const pt_action_list *list, pt_error *err)
{
    static const pt_device_api api = {.launch = prepare_op};
    preparer p = {{&(pt_device){.api = &api}}, executor.device, PT_OK, err};
    executor.groups.is_dry_run = true;
    for (int i = 0; i < list->n_actions; i++)
        if (has_new_products(&list->actions[i]))
            pt_action_queue(&executor, list, &list->actions[i], &p.stream);
    return p.status;
}

pt_status pt_executor_check_recipe(const pt_device *device, const pt_config *config, pt_error *err)
{
    static const char *const needs[PT_SCALING_COUNT] = {
        [PT_TENSOR_SCALE] = "8.9 or later (Ada, Hopper). Train in bf16 here",
        [PT_MX_SCALES] = "10.0 or later (Blackwell). From 8.9, fp8_recipe=tensorwise runs",
        [PT_NV_SCALES] = "10.0 or later (Blackwell). From 8.9, tensorwise FP8 runs",
    };
    pt_scaling scaling = pt_quantised_format_of(&config->quantised, false).scaling;
    if (config->quantised.recipe == PT_NO_RECIPE || device->scalings & 1u << scaling)
        return PT_OK;
    return pt_fail(err, PT_ERR_INPUT,
                   "mixed_precision asks for %s products, which %s lacks: they need compute "
                   "capability %s",
                   pt_scaling_name(scaling), device->description, needs[scaling]);
}

static pt_status open_lane(pt_executor *executor, pt_arena *arena, pt_lane index, pt_error *err)
{
    const pt_stage *stage = executor->stage;
    pt_device *device = executor->device;
    pt_lane_state *lane = &executor->lanes[index];
    int n_events = (int)pt_max(stage->update.n_events[index], stage->evaluation.n_events[index]);
    if (!n_events)
        return PT_OK;
    PT_TRY(device->api->new_stream(device, &lane->stream, err));
    PT_TRY(device->api->new_event(device, &lane->fork, err));
    lane->signals = PT_NEW(arena, pt_event *, n_events);
    for (int i = 0; i < n_events; i++)
        PT_TRY(device->api->new_event(device, &lane->signals[i], err));
    return PT_OK;
}

double pt_executor_count_bytes(const pt_stage *stage)
{
    const int *size = stage->plan->mesh.size;
    int64_t n_local = stage->plan->config->model.moe.n_experts / size[PT_EP];
    double both_ways = 2 * sizeof(int64_t);
    double of_experts = n_local ? both_ways + (double)n_local * sizeof(float) : 0;
    return of_experts * size[PT_EXPERTS] * size[PT_EXPERTS] +
           both_ways * stage->muon.n_rounds * size[PT_STAGE] * size[PT_STAGE];
}

static pt_status open_host_counts(pt_executor *executor, pt_arena *arena, pt_error *err)
{
    const pt_mesh *mesh = &executor->plan->mesh;
    int64_t n = mesh->size[PT_EXPERTS];
    int64_t n_local = executor->plan->config->model.moe.n_experts / mesh->size[PT_EP];
    if (!n_local)
        return PT_OK;
    pt_device *device = executor->device;
    void *counts = NULL;
    PT_TRY(device->api->alloc(device, PT_STAGING_MEMORY, n * n * n_local * (int64_t)sizeof(float),
                              &counts, err));
    executor->host = (pt_host_counts){.counts = counts,
                                      .shares = PT_NEW(arena, int64_t, n * n),
                                      .shares_back = PT_NEW(arena, int64_t, n * n),
                                      .loads = PT_NEW(arena, int64_t, n),
                                      .ends = PT_NEW(arena, int64_t, n_local)};
    return device->api->new_event(device, &executor->host.counted, err);
}

pt_status pt_executor_open(pt_executor *executor, pt_arena *arena, const pt_plan *plan,
                           pt_device *device, pt_comm *comm, pt_error *err)
{
    const pt_stage *stage = pt_plan_stage_of(plan, comm->rank);
    *executor = (pt_executor){.plan = plan, .stage = stage, .device = device, .rank = comm->rank};
    PT_TRY(pt_executor_check_recipe(device, plan->config, err));
    PT_TRY(pt_groups_open(&executor->groups, comm, &plan->mesh, err));
    executor->muon_shares = pt_muon_round_shares(arena, &stage->muon);

    /* First, because a device may need memory for a while to try its libraries out. */
    PT_TRY(prepare_list(*executor, &stage->update, err));
    PT_TRY(prepare_list(*executor, &stage->evaluation, err));

    void *memory = NULL;
    PT_TRY(device->api->alloc(device, PT_DEVICE_MEMORY, pt_stage_bytes(stage), &memory, err));
    for (pt_pool pool = 0; pool < PT_DEVICE_POOLS; pool++) {
        executor->pools[pool] = memory;
        memory = pt_offset(memory, stage->pool_bytes[pool]);
    }
    if (stage->pool_bytes[PT_OFFLOADED])
        PT_TRY(device->api->alloc(device, PT_STAGING_MEMORY, stage->pool_bytes[PT_OFFLOADED],
                                  &executor->pools[PT_OFFLOADED], err));
    PT_TRY(
        device->api->alloc(device, PT_STAGING_MEMORY, PT_STAGING_BYTES, &executor->staging, err));
    PT_TRY(device->api->new_event(device, &executor->idle, err));
    executor->graphs = PT_NEW(arena, pt_graph *, stage->update.n_graphs);

    executor->lanes[PT_MAIN_LANE].stream = device->main;
    for (pt_lane lane = PT_MAIN_LANE + 1; lane < PT_LANE_COUNT; lane++)
        PT_TRY(open_lane(executor, arena, lane, err));
    return open_host_counts(executor, arena, err);
}

pt_status pt_executor_wait(const pt_executor *executor, pt_error *err)
{
    pt_device *device = executor->device;
    device->api->record(device->main, executor->idle);
    return device->api->sync(device, executor->idle, err);
}

pt_status pt_executor_transfer(const pt_executor *executor, pt_transfer_op transfer, pt_error *err)
{
    pt_launch(executor->device->main, &(pt_op){PT_OP_TRANSFER, .transfer = transfer});
    return pt_executor_wait(executor, err);
}

pt_status pt_executor_agree(const pt_executor *executor, int64_t *value, const char *subject,
                            pt_error *err)
{
    enum { EXACT_IN_FP32 = 1 << 24 };
    if (!executor->groups.world)
        return PT_OK;
    float *digits = executor->staging;
    int64_t high = *value / EXACT_IN_FP32;
    digits[0] = (float)high;
    digits[1] = (float)(*value % EXACT_IN_FP32);
    pt_matrix row =
        pt_matrix_of(pt_executor_buffer(executor, executor->stage->start_up), PT_F32, 1, 2);
    PT_TRY(pt_executor_transfer(executor, (pt_transfer_op){row.data, digits, 2 * sizeof *digits},
                                err));
    pt_groups_keep_largest(executor->groups.world, executor->device->main, row, subject);
    PT_TRY(pt_executor_transfer(executor, (pt_transfer_op){digits, row.data, 2 * sizeof *digits},
                                err));
    *value = (int64_t)digits[0] * EXACT_IN_FP32 + (int64_t)digits[1];
    return PT_OK;
}

void *pt_executor_buffer(const pt_executor *executor, int buffer)
{
    const pt_buffer *planned = &executor->stage->buffers[buffer];
    return buffer == PT_NO_BUFFER ? NULL
                                  : pt_offset(executor->pools[planned->pool], planned->offset);
}

pt_range pt_executor_shard(const pt_executor *executor, int unit, pt_axes sharded)
{
    pt_range whole = {0, executor->stage->units[unit].count};
    return pt_shard_of(&executor->plan->mesh, executor->rank, whole, sharded);
}

pt_range pt_executor_share(const pt_executor *executor, int unit)
{
    pt_placement placement = executor->stage->units[unit].placement;
    return pt_shard_of(&executor->plan->mesh, executor->rank,
                       pt_executor_shard(executor, unit, placement.optimizer),
                       placement.data & ~placement.optimizer);
}

pt_matrix pt_executor_piece(const pt_executor *executor, int unit, pt_piece piece)
{
    if (piece.buffer == PT_NO_BUFFER)
        return (pt_matrix){0};
    const pt_buffer *buffer = &executor->stage->buffers[piece.buffer];
    pt_range held = pt_executor_shard(executor, unit, buffer->sharded);
    pt_range wanted = pt_executor_shard(executor, unit, piece.sharded);
    void *data = pt_offset(pt_executor_buffer(executor, piece.buffer),
                           pt_buffer_bytes(buffer, wanted.first - held.first));
    return pt_matrix_of(data, buffer->dtype, 1, pt_buffer_values(buffer, wanted.count));
}

pt_matrix pt_executor_gradient(const pt_executor *executor, int unit)
{
    const pt_stage *stage = executor->stage;
    pt_piece piece = {stage->unit_buffers[unit].gradients, stage->units[unit].placement.optimizer};
    return pt_executor_piece(executor, unit, piece);
}

pt_step_state *pt_executor_step_state(const pt_executor *executor)
{
    return pt_executor_buffer(executor, executor->stage->step_state);
}

pt_matrix pt_executor_amaxes(const pt_executor *executor, int first, int64_t count)
{
    void *data = pt_executor_buffer(executor, executor->stage->amax_history);
    return pt_matrix_rows(pt_plan_amax_history(executor->plan, data), first, count);
}

/* How far the queueing of a list has come. */
typedef struct {
    const pt_executor *executor;
    const pt_action_list *list;
    int at, n_signalled[PT_LANE_COUNT], n_awaited[PT_LANE_COUNT];
} cursor;

static pt_event *signal_of(const cursor *c, pt_lane lane, int number)
{
    return c->executor->lanes[lane].signals[number % c->list->n_events[lane]];
}

/* Makes the stream of the action at the cursor wait for what that action must follow. */
static void queue_waits(cursor *c)
{
    const pt_executor *executor = c->executor;
    const pt_device_api *api = executor->device->api;
    const pt_action *action = &c->list->actions[c->at];
    const pt_lane_state *own = &executor->lanes[action->lane];
    if (action->lane != PT_MAIN_LANE && action[-1].lane != action->lane) {
        api->record(executor->device->main, own->fork);
        api->wait(own->stream, own->fork);
    }
    for (pt_lane lane = 0; lane < PT_LANE_COUNT; lane++)
        if (action->awaits[lane])
            api->wait(own->stream, signal_of(c, lane, c->n_awaited[lane]++));
}

static void queue_action(cursor *c)
{
    const pt_executor *executor = c->executor;
    const pt_action *action = &c->list->actions[c->at++];
    pt_stream *stream = executor->lanes[action->lane].stream;
    pt_action_queue(executor, c->list, action, stream);
    if (action->signals)
        stream->device->api->record(stream,
                                    signal_of(c, action->lane, c->n_signalled[action->lane]++));
}

static void queue_until(cursor *c, int end)
{
    const pt_executor *executor = c->executor;
    while (c->at < end) {
        const pt_action *action = &c->list->actions[c->at];
        queue_waits(c);
        pt_pace_mark(executor->pace, executor->device, action);
        pt_profile_begin_action(executor->profile, action);
        queue_action(c);
        pt_profile_end_action(executor->profile, action);
        pt_pace_mark(executor->pace, executor->device, action);
    }
}

static pt_status queue_graph(cursor *c, pt_graph **graph, int end, pt_error *err)
{
    pt_device *device = c->executor->device;
    const pt_action *first = &c->list->actions[c->at];
    queue_waits(c);
    if (!*graph) {
        device->api->begin_capture(device);
        for (queue_action(c); c->at < end; queue_action(c))
            queue_waits(c);
        PT_TRY(device->api->end_capture(device, graph, err));
    }
    pt_pace_mark(c->executor->pace, device, first);
    device->api->replay(device, *graph);
    pt_pace_mark(c->executor->pace, device, first);
    c->at = end;
    return PT_OK;
}

pt_status pt_executor_run(pt_executor *executor, const pt_action_list *list, pt_error *err)
{
    cursor c = {.executor = executor, .list = list};
    bool warm = list->training &&
                executor->n_updates++ >= executor->plan->config->model.cuda_graph_warmup_steps;
    for (int i = 0; warm && !executor->profile && i < list->n_graphs; i++) {
        queue_until(&c, list->graphs[i].first);
        PT_TRY(queue_graph(&c, &executor->graphs[i], list->graphs[i].end, err));
    }
    queue_until(&c, list->n_actions);
    return PT_OK;
}
