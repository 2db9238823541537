/* Turns a schedule of passes into a list of actions, by adding what the placements call for.
 *
 * When a gradient is reduced follows from two things alone: its placement, and how many of its
 * unit's backward passes remain. The overlap settings choose a lane and how early weights are
 * fetched, and nothing else. */
#include "plan/stages.h"

typedef struct {
    bool published; /* The last update has reached the ranks that replicate these weights. */
    int weights;    /* The buffer that holds them whole, if any does. */
    int gradients;  /* The buffer that backward passes add to, if one is open. */
    int backwards_a_microbatch, backwards_done;
} unit_state;

typedef struct {
    int input, saved;
} block_state;

typedef struct {
    pt_arena *arena;
    pt_plan *plan;
    pt_action_list *list;
    pt_schedule schedule;
    pt_lane gather_lane, reduce_lane;

    unit_state *units;
    block_state *blocks;    /* By microbatch, then block. */
    int *residual_gradient; /* By microbatch. */
    pt_pass_cost *costs;    /* By block, forward and backward. */
    const pt_block_units *in_use;

    /* The side lane's buffers since the last pass: each unit's gradient, and a wire copy an axis.
     */
    int in_flight[PT_BLOCK_MAX_UNITS * (1 + PT_AXIS_COUNT)];
    int n_in_flight;
} weaver;

static void emit(weaver *w, pt_action action)
{
    *PT_PUSH(w->arena, w->list->actions, w->list->n_actions) = action;
}

static void emit_move(weaver *w, pt_action_kind kind, pt_lane lane, pt_move_action move)
{
    emit(w, (pt_action){kind, lane, .move = move});
}

static int unit_buffer(weaver *w, int unit, pt_pool pool, pt_dtype dtype, pt_axes sharded)
{
    pt_buffer buffer = {.pool = pool, .dtype = dtype, .sharded = sharded};
    return pt_plan_add_unit_buffer(w->arena, w->plan, unit, buffer);
}

static int activation_buffer(weaver *w, int64_t bytes)
{
    pt_buffer buffer = {.pool = PT_ACTIVATIONS, .bytes = bytes};
    return bytes ? pt_plan_add_buffer(w->arena, w->plan, buffer) : PT_NO_BUFFER;
}

/* Weights */

/* Undoes `axes` of the sharding of `from`, last split first, into the buffer `to`. */
static void gather(weaver *w, int unit, int to, pt_piece from, pt_axes axes)
{
    for (int axis = PT_AXIS_COUNT - 1; axis >= 0; axis--) {
        if (axes & PT_AXIS(axis)) {
            pt_piece wider = {to, from.sharded & ~PT_AXIS(axis)};
            emit_move(w, PT_GATHER, w->gather_lane, (pt_move_action){unit, axis, wider, from});
            from = wider;
        }
    }
}

static void fetch_weights(weaver *w, const pt_block_units *used)
{
    pt_placement placement = w->plan->placement;
    for (int i = 0; i < used->count; i++) {
        int unit = used->units[i], home = w->plan->unit_buffers[unit].weights;
        unit_state *state = &w->units[unit];
        if (!state->published)
            gather(w, unit, home, (pt_piece){home, placement.optimizer},
                   placement.optimizer & ~placement.weights);
        state->published = true;
        if (!placement.weights) {
            state->weights = home;
        } else if (state->weights == PT_NO_BUFFER) {
            state->weights =
                unit_buffer(w, unit, PT_WEIGHTS, w->plan->config->precision.weights, 0);
            gather(w, unit, state->weights, (pt_piece){home, placement.weights}, placement.weights);
        }
    }
}

static bool reads_weights(const weaver *w, pt_pass pass)
{
    const pt_block_type *type = w->plan->model.blocks[pass.block].type;
    return pass.kind == PT_FORWARD || !type->backward_ignores_weights;
}

static bool has_unit(const pt_block_units *used, int unit)
{
    for (int i = 0; i < used->count; i++)
        if (used->units[i] == unit)
            return true;
    return false;
}

static bool same_units(const pt_block_units *a, const pt_block_units *b)
{
    bool same = a->count == b->count;
    for (int i = 0; i < a->count; i++)
        same &= has_unit(b, a->units[i]);
    return same;
}

/* The first other set of units whose weights are read after pass `at`, or its own at the end. */
static const pt_block_units *next_units(const weaver *w, int at)
{
    const pt_block_units *now = &w->plan->block_units[w->schedule.passes[at].block];
    for (int i = at + 1; i < w->schedule.count; i++) {
        pt_pass pass = w->schedule.passes[i];
        if (reads_weights(w, pass) && !same_units(now, &w->plan->block_units[pass.block]))
            return &w->plan->block_units[pass.block];
    }
    return now;
}

/* Keeps whole the weights of this pass and at most those needed next. */
static void prepare_weights(weaver *w, int at)
{
    const pt_block_units *now = &w->plan->block_units[w->schedule.passes[at].block];
    if (same_units(now, w->in_use))
        return;
    const pt_block_units *next = next_units(w, at);
    for (int i = 0; i < w->in_use->count; i++) {
        int unit = w->in_use->units[i];
        if (!has_unit(now, unit) && !has_unit(next, unit))
            w->units[unit].weights = PT_NO_BUFFER;
    }
    w->in_use = now;
    fetch_weights(w, now);
    if (w->gather_lane == PT_SIDE_LANE)
        fetch_weights(w, next);
}

/* Gradients */

static int open_gradients(weaver *w, int unit)
{
    unit_state *state = &w->units[unit];
    if (state->gradients == PT_NO_BUFFER) {
        pt_dtype dtype = w->plan->config->precision.gradients;
        state->gradients = w->plan->placement.gradients
                               ? unit_buffer(w, unit, PT_GRADIENTS, dtype, 0)
                               : w->plan->unit_buffers[unit].gradients;
        emit_move(w, PT_ZERO, PT_MAIN_LANE, (pt_move_action){unit, .to = {state->gradients, 0}});
    }
    return state->gradients;
}

/* Reusing the memory at once would make the next pass wait for the reduction. */
static void release_after_next_pass(weaver *w, int buffer)
{
    if (w->reduce_lane == PT_SIDE_LANE)
        w->in_flight[w->n_in_flight++] = buffer;
}

static void release_in_flight(weaver *w)
{
    for (int i = 0; i < w->n_in_flight; i++)
        emit_move(w, PT_RELEASE, PT_MAIN_LANE, (pt_move_action){.from = {w->in_flight[i], 0}});
    w->n_in_flight = 0;
}

/* Sums `from` along an axis in the wire's type, and leaves the result in `to` by `store`. */
static void reduce(weaver *w, pt_move_action move, pt_action_kind store)
{
    pt_dtype wire = w->plan->config->precision.wire;
    pt_piece sent = move.from;
    if (wire != w->plan->config->precision.gradients) {
        sent.buffer = unit_buffer(w, move.unit, PT_GRADIENTS, wire, sent.sharded);
        emit_move(w, PT_COPY, w->reduce_lane, (pt_move_action){move.unit, 0, sent, move.from});
        release_after_next_pass(w, sent.buffer);
    }
    pt_piece sum = {sent.buffer, move.to.sharded};
    emit_move(w, PT_REDUCE, w->reduce_lane, (pt_move_action){move.unit, move.axis, sum, sent});
    if (sum.buffer != move.to.buffer)
        emit_move(w, store, w->reduce_lane, (pt_move_action){move.unit, 0, move.to, sum});
}

/* Only the inner axis can shard gradients. It reduces every microbatch, into the rank's shard. */
static void reduce_sharded_axis(weaver *w, int unit, bool first_microbatch)
{
    pt_piece whole = {w->units[unit].gradients, 0};
    pt_piece shard = {w->plan->unit_buffers[unit].gradients, w->plan->placement.gradients};
    reduce(w, (pt_move_action){unit, PT_INNER, shard, whole}, first_microbatch ? PT_COPY : PT_ADD);
    release_after_next_pass(w, whole.buffer);
    w->units[unit].gradients = PT_NO_BUFFER;
}

/* no_sync: along these axes the sum stays partial until every microbatch is in it. */
static void reduce_partial_axes(weaver *w, int unit)
{
    pt_placement placement = w->plan->placement;
    pt_piece partial = {w->plan->unit_buffers[unit].gradients, placement.gradients};
    for (pt_axis axis = 0; axis < PT_AXIS_COUNT; axis++) {
        if (w->plan->mesh.size[axis] > 1 && !(placement.gradients & PT_AXIS(axis))) {
            pt_piece sum = {partial.buffer,
                            partial.sharded | (placement.optimizer & PT_AXIS(axis))};
            reduce(w, (pt_move_action){unit, axis, sum, partial}, PT_COPY);
            partial = sum;
        }
    }
}

static void finish_backward(weaver *w, int unit)
{
    unit_state *state = &w->units[unit];
    if (++state->backwards_done % state->backwards_a_microbatch)
        return;
    int microbatches_done = state->backwards_done / state->backwards_a_microbatch;
    if (w->plan->placement.gradients)
        reduce_sharded_axis(w, unit, microbatches_done == 1);
    if (microbatches_done == w->list->n_microbatches)
        reduce_partial_axes(w, unit);
}

/* Passes */

static pt_pass_action bind_activations(weaver *w, pt_pass pass, const pt_pass_cost *cost)
{
    int n_blocks = w->plan->model.n_blocks;
    block_state *block = &w->blocks[(int64_t)pass.microbatch * n_blocks + pass.block];
    pt_pass_action action = {pass.block, pass.microbatch, .input = block->input};
    if (block->saved == PT_NO_BUFFER)
        block->saved = activation_buffer(w, cost->saved_bytes);
    action.saved = block->saved;
    action.scratch = activation_buffer(w, cost->scratch_bytes);

    if (pass.kind == PT_BACKWARD) {
        if (pass.block == n_blocks - 1)
            w->residual_gradient[pass.microbatch] = activation_buffer(w, cost->residual_bytes);
        action.gradient = w->residual_gradient[pass.microbatch];
    } else if (pass.block < n_blocks - 1) {
        action.output = block[1].input = activation_buffer(w, cost->residual_bytes);
    }
    return action;
}

static void weave_pass(weaver *w, int at)
{
    pt_pass pass = w->schedule.passes[at];
    bool backward = pass.kind == PT_BACKWARD;
    const pt_block_units *used = &w->plan->block_units[pass.block];
    pt_pass_cost *cost = &w->costs[2 * pass.block + backward];
    if (!cost->residual_bytes)
        *cost = pt_plan_measure(w->plan, w->list, pass.block, pass.kind);
    w->list->flops += cost->flops;

    pt_pass_action action = bind_activations(w, pass, cost);
    if (reads_weights(w, pass)) {
        prepare_weights(w, at);
        for (int i = 0; i < used->count; i++)
            action.weights[i] = w->units[used->units[i]].weights;
    }
    for (int i = 0; backward && i < used->count; i++)
        action.gradients[i] = open_gradients(w, used->units[i]);
    emit(w, (pt_action){pass.kind, PT_MAIN_LANE, .pass = action});

    release_in_flight(w);
    for (int i = 0; backward && i < used->count; i++)
        finish_backward(w, used->units[i]);
}

/* The norm and the update are given one piece, so they cannot see different gradients. */
static void emit_for_each_unit(weaver *w, pt_action_kind kind)
{
    for (int unit = 0; unit < w->plan->n_units; unit++) {
        const pt_unit_buffers *buffers = &w->plan->unit_buffers[unit];
        pt_axes owned = w->plan->placement.optimizer;
        pt_move_action move = {unit, 0, {buffers->weights, owned}, {buffers->gradients, owned}};
        emit_move(w, kind, PT_MAIN_LANE, move);
    }
}

static void weave_step(weaver *w)
{
    release_in_flight(w);
    emit(w, (pt_action){.kind = PT_JOIN});
    if (w->list->training)
        emit_for_each_unit(w, PT_NORM);
    if (pt_mesh_size(&w->plan->mesh, PT_DATA_AXES) > 1)
        emit(w, (pt_action){.kind = PT_SUM_TOTALS});
    if (w->list->training) {
        emit(w, (pt_action){.kind = PT_DECIDE});
        emit_for_each_unit(w, PT_UPDATE);
    }
}

void pt_plan_weave(pt_arena *arena, pt_plan *plan, pt_action_list *list, pt_schedule schedule)
{
    pt_arena temporary = {0};
    int n_blocks = plan->model.n_blocks;
    weaver w = {
        .arena = arena,
        .plan = plan,
        .list = list,
        .schedule = schedule,
        .gather_lane = plan->config->ddp.overlap_param_gather ? PT_SIDE_LANE : PT_MAIN_LANE,
        .reduce_lane = plan->config->ddp.overlap_grad_reduce ? PT_SIDE_LANE : PT_MAIN_LANE,
        .units = PT_NEW(&temporary, unit_state, plan->n_units),
        .blocks = PT_NEW(&temporary, block_state, (size_t)list->n_microbatches * n_blocks),
        .residual_gradient = PT_NEW(&temporary, int, list->n_microbatches),
        .costs = PT_NEW(&temporary, pt_pass_cost, 2 * (size_t)n_blocks),
        .in_use = &(pt_block_units){0},
    };
    for (int block = 0; block < n_blocks; block++)
        for (int i = 0; i < plan->block_units[block].count; i++)
            w.units[plan->block_units[block].units[i]].backwards_a_microbatch++;

    emit(&w, (pt_action){.kind = PT_CLEAR_TOTALS});
    for (int at = 0; at < schedule.count; at++)
        weave_pass(&w, at);
    weave_step(&w);
    pt_arena_free(&temporary);
}
