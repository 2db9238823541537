/* Choosing experts, the gradient of that choice, and the bias that balances it. A row is copied to
 * scratch and padded to whole vectors. */
#include "device/cpu/kernels/functions.h"
#include "device/cpu/kernels/kernels.h"
#include "device/routing_workspace.h"

/* Leaves room for a vector that starts at the last expert. */
enum { ROW_FLOATS = PT_MOST_EXPERTS + LANES };

typedef struct {
    float logits[ROW_FLOATS], merits[ROW_FLOATS], group_merits[ROW_FLOATS];
    float exponentials[ROW_FLOATS], scores[ROW_FLOATS], gradient[ROW_FLOATS];
} row_scratch;

/* Pads with -INFINITY. Returns the largest logit, or NaN if one is not finite. */
static float fetch_logits(float *to, span logits)
{
    vec largest = splat(-FLT_MAX), poison = {0};
    for (int64_t col = 0; col < logits.count; col += LANES) {
        vec x = load(logits, col);
        poison += x * 0;
        x = within(logits, col, x, -INFINITY);
        largest = at_least(largest, x);
        store_floats(to + col, x);
    }
    return largest_lane(largest) + sum_lanes(poison);
}

static double exponentiate(row_scratch *row, int n_experts, float largest)
{
    double total = 0;
    for (int col = 0; col < n_experts; col += LANES) {
        vec exponential = vec_exp(load_floats(row->logits + col) - largest);
        store_floats(row->exponentials + col, exponential);
        total += sum_lanes(exponential);
    }
    return total;
}

/* The index of the first of the largest values. */
static int find_best(const float *values, int count)
{
    vec best = splat(-INFINITY), where = {0};
    for (int col = 0; col < count; col += LANES) {
        ivec index = lane_numbers() + col;
        vec x = load_floats(values + col);
        ivec better = (x > best) & (index < count);
        best = choose(better, x, best);
        where = choose(better, __builtin_convertvector(index, vec), where);
    }
    return (int)-largest_lane(choose(best == largest_lane(best), -where, splat(-INFINITY)));
}

/* Strikes out those that it takes. */
static void take_best(float *values, int count, int32_t *taken, int n_taken)
{
    for (int i = 0; i < n_taken; i++) {
        taken[i] = find_best(values, count);
        values[taken[i]] = -INFINITY;
    }
}

static void strike_out_groups(const pt_routing *routing, row_scratch *row, int n_experts)
{
    int size = n_experts / routing->n_groups;
    float *spare = memcpy(row->scores, row->merits, n_experts * sizeof(float));
    for (int group = 0; group < routing->n_groups; group++) {
        int32_t first = group * size, best;
        float sum = 0;
        for (int i = 0; i < pt_min(routing->group_best, size); i++) {
            take_best(spare + first, size, &best, 1);
            sum += row->merits[first + best];
        }
        row->group_merits[group] = pt_route_comparable(sum);
    }
    for (int i = 0; i < routing->top_groups; i++)
        row->group_merits[find_best(row->group_merits, routing->n_groups)] = -INFINITY;
    for (int group = 0; group < routing->n_groups; group++)
        for (int i = 0; row->group_merits[group] != -INFINITY && i < size; i++)
            row->merits[group * size + i] = -INFINITY;
}

static void choose_by_logit(const pt_route_op *op, row_scratch *row, int32_t *choices)
{
    memcpy(row->merits, row->logits, op->logits.cols * sizeof(float));
    take_best(row->merits, (int)op->logits.cols, choices, op->routing.top_k);
}

static void choose_by_merit(const pt_route_op *op, row_scratch *row, float largest,
                            int32_t *choices)
{
    int n_experts = (int)op->logits.cols;
    pt_softmax exact = {largest, 0};
    for (int e = 0; op->routing.function == PT_SOFTMAX && e < n_experts; e++)
        exact.total += exp((double)row->logits[e] - largest);
    for (int e = 0; e < n_experts; e++)
        row->merits[e] = pt_route_merit(op, row->logits[e], e, exact);
    if (op->routing.n_groups > 1)
        strike_out_groups(&op->routing, row, n_experts);
    take_best(row->merits, n_experts, choices, op->routing.top_k);
}

/* Returns what the scores are divided by. Only PT_SOFTMAX reads `softmax`. */
static double score_choices(const pt_routing *routing, const float *logits, const int32_t *choices,
                            pt_softmax softmax, double *scores)
{
    if (routing->function == PT_SOFTMAX_OF_CHOSEN) {
        softmax = (pt_softmax){-FLT_MAX, 1};
        for (int k = 0; k < routing->top_k; k++)
            softmax.largest = fmaxf(softmax.largest, logits[choices[k]]);
    }
    double sum = 0;
    for (int k = 0; k < routing->top_k; k++)
        sum += scores[k] = pt_route_score(routing->function, logits[choices[k]], softmax);
    return pt_route_normalises(routing) ? sum + PT_SCORE_EPSILON : 1;
}

/* `favourites` is optional. */
static void route_row(const pt_route_op *op, int64_t t, row_scratch *row, int32_t *favourites)
{
    int top_k = op->routing.top_k;
    int32_t *choices = op->choices + t * top_k;
    float *weights = op->weights + t * top_k;
    pt_softmax softmax = {fetch_logits(row->logits, row_of(op->logits, t)), 1};
    bool finite = !isnan(softmax.largest), plain = pt_route_is_plain(op);
    if (!finite)
        for (int k = 0; k < top_k; k++)
            choices[k] = k;
    else if (plain)
        choose_by_logit(op, row, choices);
    else
        choose_by_merit(op, row, softmax.largest, choices);
    if (favourites && finite && !plain)
        choose_by_logit(op, row, favourites);
    else if (favourites)
        memcpy(favourites, choices, top_k * sizeof *choices);

    if (op->routing.function == PT_SOFTMAX)
        softmax.total = exponentiate(row, (int)op->logits.cols, softmax.largest);
    double scores[PT_MOST_CHOICES];
    double divisor = score_choices(&op->routing, row->logits, choices, softmax, scores);
    for (int k = 0; k < top_k; k++)
        weights[k] = finite ? (float)(scores[k] / divisor * op->routing.scale) : NAN;
}

static void route_rows(const void *job, pt_task task)
{
    const pt_op *op = job;
    int32_t *favourites = op->workspace;
    for (int64_t t = task.first; t < task.end; t++)
        route_row(&op->route, t, (row_scratch *)task.scratch,
                  op->route.demand.rows ? favourites + t * op->route.routing.top_k : NULL);
}

/* A choice costs about as much as a pass over a long row. */
static int64_t row_grain(const pt_route_op *op)
{
    return pt_pool_grain(op->logits.cols * 4 + op->routing.top_k * 64);
}

void KERNEL(route)(const pt_runner *runner, const pt_op *op)
{
    const pt_route_op *r = &op->route;
    pt_pool_run(runner->pool, route_rows, op, r->logits.rows, row_grain(r));
    if (!r->demand.rows)
        return;
    const int32_t *favourites = op->workspace;
    memset(r->demand.data, 0, r->sequences.n_sequences * r->logits.cols * sizeof(float));
    for (int64_t t = 0; t < r->logits.rows; t++) {
        if (pt_route_is_padding(r, t))
            continue;
        float *demand = (float *)r->demand.data + pt_route_demand_offset(r, t);
        for (int k = 0; k < r->routing.top_k; k++)
            demand[favourites[t * r->routing.top_k + k]]++;
    }
}

/* Adds the part of the weights' gradient that falls on the chosen. Returns the part that falls on
 * every expert, as a multiple of the row's softmax. */
static double add_weight_gradient(const pt_route_op *op, int64_t t, row_scratch *row,
                                  pt_softmax softmax)
{
    const pt_routing *routing = &op->routing;
    const int32_t *choices = op->choices + t * routing->top_k;
    const float *dweights = op->dweights + t * routing->top_k;
    double scores[PT_MOST_CHOICES], mean = 0, on_all = 0;
    double divisor = score_choices(routing, row->logits, choices, softmax, scores);
    for (int k = 0; pt_route_normalises(routing) && k < routing->top_k; k++)
        mean += dweights[k] * scores[k] / divisor;
    for (int k = 0; k < routing->top_k; k++) {
        double dscore = routing->scale * (dweights[k] - mean) / divisor;
        row->gradient[choices[k]] +=
            (float)(dscore * pt_route_slope(routing->function, (float)scores[k]));
        on_all -= dscore * scores[k];
    }
    return routing->function == PT_SOFTMAX ? on_all : 0;
}

/* Every expert's score up to a common factor, padded with zeros. */
static const float *score_all(pt_score_function function, row_scratch *row, int n_experts)
{
    if (pt_route_is_softmax(function))
        return row->exponentials;
    for (int col = 0; function == PT_SIGMOID && col < n_experts; col += LANES)
        store_floats(row->scores + col, vec_sigmoid(load_floats(row->logits + col)));
    for (int e = 0; function != PT_SIGMOID && e < pt_round_up(n_experts, LANES); e++)
        row->scores[e] = (float)pt_route_score(function, row->logits[e], (pt_softmax){0});
    return row->scores;
}

INLINE vec vec_slope(pt_score_function function, vec scores)
{
    if (function == PT_SIGMOID)
        return scores * (1 - scores);
    for (int lane = 0; function == PT_SQRT_SOFTPLUS && lane < LANES; lane++)
        scores[lane] = pt_route_slope(function, scores[lane]);
    return scores;
}

/* Returns the row's two balancing penalties. */
static pt_router_sums add_balance_gradient(const pt_route_op *op, int64_t t, row_scratch *row,
                                           float *total_demand)
{
    int n_experts = (int)op->logits.cols;
    span of_sequence = {(float *)op->demand.data + pt_route_demand_offset(op, t), PT_F32,
                        n_experts};
    span of_all = op->sequences.has_ids ? of_sequence : (span){total_demand, PT_F32, n_experts};
    const float *scores = score_all(op->routing.function, row, n_experts);
    double total = PT_SCORE_EPSILON, aux = 0, seq_aux = 0;
    for (int col = 0; col < n_experts; col += LANES) {
        vec s = load_floats(scores + col);
        total += sum_lanes(s);
        aux += sum_lanes(s * load(of_all, col));
        seq_aux += sum_lanes(s * load(of_sequence, col));
    }
    float aux_mean = (float)(aux / total), seq_mean = (float)(seq_aux / total);
    pt_router_sums units = pt_route_units(op, t);
    float aux_pull = (float)pt_route_pull(op, op->aux_coeff, units.aux),
          inverse = (float)(1 / total);
    float seq_pull = (float)pt_route_pull(op, op->seq_aux_coeff, units.seq_aux);
    for (int col = 0; col < n_experts; col += LANES) {
        vec pull = aux_pull * (load(of_all, col) - aux_mean) +
                   seq_pull * (load(of_sequence, col) - seq_mean);
        vec slope = vec_slope(op->routing.function, load_floats(scores + col)) * inverse;
        store_floats(row->gradient + col, load_floats(row->gradient + col) + pull * slope);
    }
    return (pt_router_sums){units.aux * aux / total, units.seq_aux * seq_aux / total, 0};
}

static pt_router_sums differentiate_row(const pt_route_op *op, int64_t t, row_scratch *row,
                                        float *total_demand)
{
    int n_experts = (int)op->logits.cols;
    span dlogits = row_of(op->dlogits, t);
    pt_softmax softmax = {fetch_logits(row->logits, row_of(op->logits, t)), 1};
    if (isnan(softmax.largest)) {
        for (int col = 0; col < n_experts; col += LANES)
            store(dlogits, col, splat(NAN));
        return (pt_router_sums){NAN, NAN, NAN};
    }
    softmax.total = exponentiate(row, n_experts, softmax.largest);
    memset(row->gradient, 0, pt_round_up(n_experts, LANES) * sizeof(float));
    double on_all = add_weight_gradient(op, t, row, softmax);
    pt_router_sums penalties = {0};
    if (pt_route_balances(op) && !pt_route_is_padding(op, t))
        penalties = add_balance_gradient(op, t, row, total_demand);
    if (op->z_unit != 0) {
        double log_sum_exp = softmax.largest + log(softmax.total), unit = pt_route_units(op, t).z;
        penalties.z = unit * log_sum_exp * log_sum_exp;
        on_all += 2 * pt_route_pull(op, op->z_coeff, unit) * log_sum_exp;
    }
    float factor = (float)(on_all / softmax.total);
    for (int col = 0; col < n_experts; col += LANES)
        store(dlogits, col,
              load_floats(row->gradient + col) + factor * load_floats(row->exponentials + col));
    return penalties;
}

static void differentiate_rows(const void *job, pt_task task)
{
    const pt_op *op = job;
    pt_route_backward_work work = pt_workspace_route_backward(&op->route, op->workspace);
    for (int64_t t = task.first; t < task.end; t++)
        work.penalties[t] =
            differentiate_row(&op->route, t, (row_scratch *)task.scratch, work.total_demand);
}

static void add_load(const pt_route_op *op, int32_t *tallies)
{
    memset(tallies, 0, op->logits.cols * sizeof *tallies);
    for (int64_t i = 0; i < op->logits.rows * op->routing.top_k; i++)
        if (!pt_route_is_padding(op, i / op->routing.top_k))
            tallies[op->choices[i]]++;
    for (int64_t e = 0; e < op->logits.cols; e++)
        ((float *)op->load.data)[e] += (float)tallies[e];
}

void KERNEL(route_backward)(const pt_runner *runner, const pt_op *op)
{
    const pt_route_op *r = &op->route;
    pt_route_backward_work work = pt_workspace_route_backward(r, op->workspace);
    int64_t n_experts = r->logits.cols;
    memset(work.total_demand, 0, n_experts * sizeof(float));
    for (int64_t s = 0; pt_route_balances(r) && s < r->sequences.n_sequences; s++)
        for (int64_t e = 0; e < n_experts; e++)
            work.total_demand[e] += ((const float *)r->demand.data)[s * n_experts + e];
    pt_pool_run(runner->pool, differentiate_rows, op, r->logits.rows, row_grain(r));

    pt_router_sums sums = {0};
    for (int64_t t = 0; t < r->logits.rows; t++) {
        sums.aux += work.penalties[t].aux;
        sums.seq_aux += work.penalties[t].seq_aux;
        sums.z += work.penalties[t].z;
    }
    pt_route_add_penalties(r, sums);
    if (r->load.rows)
        add_load(r, work.load);
}

void KERNEL(balance)(const pt_runner *runner, const pt_op *op)
{
    (void)runner;
    const pt_balance_op *b = &op->balance;
    if (b->state->skipped)
        return;
    double total = 0;
    for (int64_t e = 0; e < b->load.cols; e++)
        total += ((const float *)b->load.data)[e];
    for (int64_t e = 0; e < b->load.cols; e++)
        pt_balance_nudge(b, e, total);
}
