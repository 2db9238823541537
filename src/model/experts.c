#include "model/experts.h"

#include "base/count.h"
#include "model/adapters.h"
#include "model/feed_forward.h"
#include "model/layers.h"
#include "model/waves.h"

static pt_sort_op sort_of(const pt_frame *frame, const pt_route_op *route)
{
    const pt_moe_config *moe = &frame->config->model.moe;
    const int *size = frame->groups->mesh->size;
    pt_sort_op sort = {
        .choices = route->choices,
        .weights = route->weights,
        .n_tokens = route->logits.rows,
        .top_k = moe->routing.top_k,
        .n_experts = moe->n_experts,
        .n_local = moe->n_experts / size[PT_EP],
        .n_slices = size[PT_ETP],
        .keeps_heaviest = moe->keeps_heaviest,
        .padded = moe->pads_to_capacity,
    };
    double even_share = (double)(sort.n_tokens * sort.top_k) / (double)sort.n_experts;
    sort.capacity = (int64_t)fmin(ceil(even_share * moe->capacity_factor), (double)sort.n_tokens);
    return sort;
}

static int32_t *save_indices(pt_frame *frame, int64_t count)
{
    return pt_region_take(&frame->saved, count * (int64_t)sizeof(int32_t));
}

pt_experts pt_experts_of(pt_frame *frame, const pt_route_op *route, const pt_param *fc1,
                         const pt_param *fc2)
{
    pt_experts e = {
        .fc1 = *fc1, .fc2 = *fc2, .sort = sort_of(frame, route), .weights = route->weights};
    if (pt_groups_index(frame->groups, PT_ETP) != 0)
        e.fc2.bias = e.fc2.dbias = (pt_matrix){0};

    int64_t n_ranks = frame->groups->mesh->size[PT_EXPERTS], n_targets = n_ranks * e.sort.n_local;
    e.counts = pt_matrix_of(pt_region_floats(&frame->saved, n_ranks * n_targets), PT_F32, n_ranks,
                            n_targets);
    e.sort.counts = pt_matrix_rows(e.counts, pt_groups_index(frame->groups, PT_EXPERTS), 1).data;
    e.sort.rows = save_indices(frame, e.sort.n_tokens * e.sort.top_k * e.sort.n_slices);
    e.sort.origins = save_indices(frame, pt_sort_n_rows(&e.sort));

    int64_t room = pt_wave_room(frame, &e.sort), width = fc1->weight.cols;
    e.inputs = pt_frame_take(frame, &frame->saved, room, width);
    e.hidden = pt_frame_take(frame, &frame->saved, room, fc1->weight.rows / e.sort.n_local);
    e.results = pt_frame_take(frame, &frame->saved, pt_sort_n_rows(&e.sort), width);
    return e;
}

static pt_dispatch_op between(const pt_experts *e, pt_matrix tokens, pt_matrix sorted,
                              bool weighted)
{
    return (pt_dispatch_op){.tokens = tokens,
                            .sorted = sorted,
                            .rows = e->sort.rows,
                            .origins = e->sort.origins,
                            .top_k = e->sort.top_k,
                            .n_slices = e->sort.n_slices,
                            .weights = e->weights,
                            .weighted = weighted};
}

static void dispatch(pt_frame *frame, pt_dispatch_op op)
{
    pt_frame_launch(frame, (pt_op){PT_OP_DISPATCH, .dispatch = op});
}

static void combine(pt_frame *frame, pt_dispatch_op op, bool add)
{
    op.addend = add ? op.tokens : (pt_matrix){0};
    pt_frame_launch(frame, (pt_op){PT_OP_COMBINE, .dispatch = op});
}

static pt_matrix filled(const pt_wave *wave, pt_matrix x)
{
    return pt_matrix_rows(x, 0, wave->n_rows);
}

static void multiply_grouped(const pt_wave *wave, pt_grouped_product product, const pt_param *param,
                             pt_matrix y, pt_matrix x)
{
    bool to_weight = product == PT_GROUPED_TO_WEIGHT;
    pt_grouped_op op = {.y = filled(wave, y),
                        .x = filled(wave, x),
                        .weight = to_weight ? param->dweight : param->weight,
                        .bias = to_weight ? param->dbias : param->bias,
                        .ends = wave->ends,
                        .n_groups = wave->sort->n_local,
                        .product = product};
    if (wave->n_rows)
        pt_frame_launch(wave->frame, (pt_op){PT_OP_GROUPED, .grouped = op});
}

/* A dry run takes the case that needs the most memory, in which one expert has every row. */
static pt_range rows_of(const pt_wave *wave, int64_t expert)
{
    if (wave->sort->padded)
        return pt_range_share(wave->n_rows, (int)wave->sort->n_local, (int)expert);
    if (!wave->ends)
        return (pt_range){.first = 0, .count = expert ? 0 : wave->n_rows};
    int64_t first = expert ? wave->ends[expert - 1] : 0;
    return (pt_range){.first = first, .count = wave->ends[expert] - first};
}

static pt_param param_of(const pt_wave *wave, const pt_param *stack, int64_t expert)
{
    pt_param param = *stack;
    pt_matrix *const parts[] = {&param.weight, &param.dweight, &param.bias, &param.dbias};
    for (int i = 0; i < PT_LENGTH(parts); i++) {
        int64_t rows = parts[i]->rows / wave->sort->n_local;
        *parts[i] = pt_matrix_rows(*parts[i], expert * rows, rows);
    }
    param.quantised.matrix = expert;
    param.n_adapters = 0; /* They run for all the experts at once. */
    return param;
}

static pt_matrix within(pt_range rows, pt_matrix x)
{
    return pt_matrix_rows(x, rows.first, rows.count);
}

/* Each token's place in the run, which adapters' dropout needs. It travels with the token's rows,
 * as the bits of a few columns. All are absent without such dropout. */
typedef struct {
    pt_matrix sorted, by_expert;
} row_places;

static row_places sort_places(const pt_wave *wave, const pt_experts *e, pt_matrix x)
{
    pt_frame *frame = wave->frame;
    if (!pt_adapters_drop(frame, &e->fc1) && !pt_adapters_drop(frame, &e->fc2))
        return (row_places){0};
    int64_t cols = (int64_t)sizeof *frame->places / pt_dtype_bytes(x.dtype);
    void *own = pt_offset(pt_adapter_rows_of(frame, &e->fc1, x).places, 0);
    pt_matrix sorted = pt_frame_take(frame, &frame->scratch, e->results.rows, cols);
    dispatch(frame, between(e, pt_matrix_of(own, x.dtype, x.rows, cols), sorted, false));
    return (row_places){.sorted = sorted, .by_expert = pt_wave_by_expert(wave, sorted)};
}

static pt_adapter_rows send_places(const pt_wave *wave, row_places places)
{
    if (places.sorted.rows)
        pt_wave_send(wave, places.by_expert, places.sorted);
    return (pt_adapter_rows){
        .places = places.by_expert.data, .n_experts = wave->sort->n_local, .ends = wave->ends};
}

/* Quantised experts each have scales of their own, and so a product of their own. */
static void multiply(const pt_wave *wave, pt_adapter_rows received, const pt_param *stack,
                     pt_matrix y, pt_matrix x)
{
    if (!stack->quantised.tensor)
        multiply_grouped(wave, PT_GROUPED_FORWARD, stack, y, x);
    for (int64_t expert = 0; stack->quantised.tensor && expert < wave->sort->n_local; expert++) {
        pt_param param = param_of(wave, stack, expert);
        pt_range rows = rows_of(wave, expert);
        if (rows.count)
            pt_linear_forward(wave->frame, &param, within(rows, y), within(rows, x));
    }
    pt_adapters_forward(wave->frame, stack, received, filled(wave, y), filled(wave, x));
}

static void multiply_backward(const pt_wave *wave, pt_adapter_rows received, const pt_param *stack,
                              pt_matrix dx, pt_matrix x, pt_matrix dy)
{
    pt_frame *frame = wave->frame;
    int64_t used = frame->scratch.used;
    pt_matrix dlow_rank =
        pt_adapters_to_factors(frame, stack, received, filled(wave, x), filled(wave, dy));
    if (!stack->quantised.tensor) {
        if (stack->dweight.rows)
            multiply_grouped(wave, PT_GROUPED_TO_WEIGHT, stack, dy, x);
        multiply_grouped(wave, PT_GROUPED_TO_INPUT, stack, dy, dx);
    }
    for (int64_t expert = 0; stack->quantised.tensor && expert < wave->sort->n_local; expert++) {
        pt_param param = param_of(wave, stack, expert);
        pt_range rows = rows_of(wave, expert);
        if (rows.count)
            pt_linear_backward(frame, &param, within(rows, dx), within(rows, x), within(rows, dy));
    }
    pt_adapters_to_input(frame, stack, received, filled(wave, dx), dlow_rank);
    frame->scratch.used = used;
}

/* In the backward pass, `y` holds its gradient, and `x` is replaced by its own. */
static void activate(const pt_wave *wave, pt_op_kind kind, pt_matrix y, pt_matrix x)
{
    pt_activation_op op = pt_feed_forward_function(&wave->frame->config->model);
    op.y = op.dy = filled(wave, y);
    op.x = op.dx = filled(wave, x);
    if (wave->n_rows)
        pt_frame_launch(wave->frame, (pt_op){kind, .activation = op});
}

static pt_matrix take_activated(pt_frame *frame, const pt_experts *e)
{
    return pt_frame_take(frame, &frame->scratch, e->hidden.rows, e->fc2.weight.cols);
}

static void send_and_expand(const pt_wave *wave, pt_adapter_rows received, const pt_experts *e,
                            pt_matrix sorted)
{
    pt_wave_send(wave, e->inputs, sorted);
    multiply(wave, received, &e->fc1, e->hidden, e->inputs);
}

void pt_experts_forward(pt_frame *frame, const pt_experts *e, pt_matrix y, pt_matrix x, bool add)
{
    pt_frame_launch(frame, (pt_op){PT_OP_SORT, .sort = e->sort});
    if (e->counts.rows > 1 && !e->sort.padded)
        pt_frame_redistribute(frame, PT_EXPERTS, e->counts,
                              pt_matrix_of(e->sort.counts, PT_F32, 1, e->counts.cols));

    pt_wave wave = pt_wave_before_first(frame, &e->sort, e->counts);
    /* The all-to-all sends rows from the results' buffer, which is free until they return. */
    pt_matrix sorted = wave.n_ranks > 1 ? e->results : e->inputs;
    pt_matrix activated = take_activated(frame, e);
    pt_matrix outputs = pt_wave_by_expert(&wave, e->results);
    dispatch(frame, between(e, x, sorted, false));
    row_places places = sort_places(&wave, e, x);
    while (pt_wave_next(&wave)) {
        pt_adapter_rows received = send_places(&wave, places);
        send_and_expand(&wave, received, e, sorted);
        activate(&wave, PT_OP_ACTIVATION, activated, e->hidden);
        multiply(&wave, received, &e->fc2, outputs, activated);
        pt_wave_return(&wave, e->results, outputs);
    }
    if (y.rows)
        combine(frame, between(e, y, e->results, true), add);
}

void pt_experts_backward(pt_frame *frame, const pt_experts *e, pt_matrix dx, float *dweights,
                         pt_matrix x, pt_matrix dy, bool add)
{
    pt_dispatch_op weigh = between(e, dy, e->results, true);
    weigh.weights = dweights;
    pt_frame_launch(frame, (pt_op){PT_OP_WEIGH, .dispatch = weigh});

    /* The results are no longer needed, so their buffer holds the gradients sent and received. */
    pt_wave wave = pt_wave_before_first(frame, &e->sort, e->counts);
    pt_matrix gradients = pt_wave_by_expert(&wave, e->results),
              activated = take_activated(frame, e);
    dispatch(frame, between(e, dy, e->results, true));
    row_places places = sort_places(&wave, e, x);
    while (pt_wave_next(&wave)) {
        pt_adapter_rows received = send_places(&wave, places);
        if (!wave.is_only) {
            /* Later waves overwrote the inputs, so they go again, from the gradients' buffer. */
            pt_matrix sorted = pt_matrix_rows(gradients, 0, e->results.rows);
            if (pt_wave_has_own_rows(&wave))
                dispatch(frame, between(e, x, sorted, false));
            send_and_expand(&wave, received, e, sorted);
        }
        pt_wave_send(&wave, gradients, e->results);
        if (pt_linear_reads_input(&e->fc2))
            activate(&wave, PT_OP_ACTIVATION, activated, e->hidden);
        multiply_backward(&wave, received, &e->fc2, activated, activated, gradients);
        activate(&wave, PT_OP_ACTIVATION_BACKWARD, activated, e->hidden);
        multiply_backward(&wave, received, &e->fc1, gradients, e->inputs, e->hidden);
        pt_wave_return(&wave, e->results, gradients);
    }
    combine(frame, between(e, dx, e->results, false), add);
}
