/* Choosing experts, the gradient of that choice, and the bias that balances it. A warp takes a
 * token, and keeps a row of its own in shared memory. */
#include "kernels/grid.cuh"
#include "kernels/kernels.h"

extern "C" {
#include "device/routing_workspace.h"
}

namespace pt
{

extern __shared__ float dynamic_shared[];

// NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is declared here.
#define PT_EACH_OF_LANE(i, count) for (int i = (int)threadIdx.x; (i) < (count); (i) += warp_size)

/* The floats that a warp keeps: one for each expert, and then for each group. */
PT_PORTABLE int64_t warp_floats(const pt_route_op &op)
{
    return op.logits.cols + op.routing.n_groups;
}

template <typename Kernel, typename... Arguments>
static cudaError_t launch_warps(const queue &q, Kernel kernel, const pt_route_op &op,
                                Arguments... arguments)
{
    constexpr int64_t most_shared_bytes = 48 << 10, most_warps = 4;
    if (op.logits.rows == 0)
        return cudaSuccess;
    int64_t bytes = warp_floats(op) * 4, n_warps = pt_min(most_shared_bytes / bytes, most_warps);
    return launch(q, kernel, (unsigned)pt_ceil_div(op.logits.rows, n_warps),
                  dim3(warp_size, (unsigned)n_warps), n_warps * bytes, op, arguments...);
}

struct token {
    int64_t row;
    int n_experts;
    const float *logits;
    float *kept;
    int32_t *choices;
};

PT_INLINE token token_of_warp(const pt_route_op &op)
{
    int64_t row = (int64_t)blockIdx.x * blockDim.y + threadIdx.y;
    return {.row = row,
            .n_experts = (int)op.logits.cols,
            .logits = (const float *)op.logits.data + row * op.logits.stride,
            .kept = dynamic_shared + threadIdx.y * warp_floats(op),
            .choices = op.choices + row * op.routing.top_k};
}

/* Returns NaN if a logit is not finite. */
PT_INLINE float largest_logit(const token &t)
{
    float largest = -FLT_MAX;
    PT_EACH_OF_LANE (e, t.n_experts)
        largest = fmaxf(largest, isfinite(t.logits[e]) ? t.logits[e] : INFINITY);
    largest = warp_reduce(largest, larger());
    return isfinite(largest) ? largest : NAN;
}

PT_INLINE float sum_exponentials(const token &t, float largest)
{
    float total = 0;
    PT_EACH_OF_LANE (e, t.n_experts)
        total += expf(t.logits[e] - largest);
    return warp_reduce(total);
}

struct later {
    __device__ uint64_t operator()(uint64_t a, uint64_t b) const
    {
        return a > b ? a : b;
    }
};

/* Calls visit(rank, index) in every lane for the best `n_best` values, best first. Returns the
 * precedence of the last. */
template <typename Visit>
PT_INLINE uint64_t visit_best(const float *values, int count, int n_best, Visit visit)
{
    uint64_t last = UINT64_MAX;
    for (int rank = 0; rank < n_best; rank++) {
        uint64_t best = 0;
        PT_EACH_OF_LANE (i, count)
            if (uint64_t precedence = pt_route_precedence(values[i], i); precedence < last)
                best = later()(best, precedence);
        last = warp_reduce(best, later());
        visit(rank, (int)~(uint32_t)last);
    }
    return last;
}

PT_INLINE void strike_out_groups(const pt_routing &routing, const token &t)
{
    int size = t.n_experts / routing.n_groups;
    float *of_group = t.kept + t.n_experts;
    __syncwarp();
    for (int group = 0, first = 0; group < routing.n_groups; group++, first += size) {
        float sum = 0;
        visit_best(t.kept + first, size, min(routing.group_best, size),
                   [&](int, int i) { sum += t.kept[first + i]; });
        if (threadIdx.x == 0)
            of_group[group] = pt_route_comparable(sum);
    }
    __syncwarp();
    uint64_t least = visit_best(of_group, routing.n_groups, routing.top_groups, [](int, int) {});
    PT_EACH_OF_LANE (e, t.n_experts)
        if (pt_route_precedence(of_group[e / size], e / size) < least)
            t.kept[e] = -INFINITY;
}

PT_INLINE void keep_merits(const pt_route_op &op, const token &t, float largest)
{
    pt_softmax exact = {.largest = largest, .total = 0};
    if (op.routing.function == PT_SOFTMAX) {
        PT_EACH_OF_LANE (e, t.n_experts)
            exact.total += exp((double)t.logits[e] - largest);
        exact.total = warp_reduce(exact.total);
    }
    PT_EACH_OF_LANE (e, t.n_experts)
        t.kept[e] = pt_route_merit(&op, t.logits[e], e, exact);
    if (op.routing.n_groups > 1)
        strike_out_groups(op.routing, t);
}

/* A lane holds every 32nd choice, so one of each turn. */
constexpr int choice_turns = PT_MOST_CHOICES / warp_size;

// NOLINTBEGIN(bugprone-macro-parentheses): `k` is declared here.
#define PT_EACH_CHOICE(turn, k, routing)                                                           \
    PT_EACH (turn, choice_turns)                                                                   \
        if (int k = (turn)*warp_size + (int)threadIdx.x; (k) < (routing).top_k)
// NOLINTEND(bugprone-macro-parentheses)

struct chosen {
    double scores[choice_turns], divisor;
};

/* Only PT_SOFTMAX reads `softmax`. */
PT_INLINE chosen score_choices(const pt_routing &routing, const token &t, pt_softmax softmax)
{
    if (routing.function == PT_SOFTMAX_OF_CHOSEN) {
        float largest = -FLT_MAX;
        PT_EACH_OF_LANE (k, routing.top_k)
            largest = fmaxf(largest, t.logits[t.choices[k]]);
        softmax = {.largest = warp_reduce(largest, larger()), .total = 1};
    }
    chosen c = {};
    double sum = 0;
    PT_EACH_CHOICE (turn, k, routing)
        sum += c.scores[turn] = pt_route_score(routing.function, t.logits[t.choices[k]], softmax);
    c.divisor = pt_route_normalises(&routing) ? warp_reduce(sum) + PT_SCORE_EPSILON : 1;
    return c;
}

static __global__ void route_tokens(pt_route_op op, int32_t *demand)
{
    token t = token_of_warp(op);
    if (t.row >= op.logits.rows)
        return;
    int top_k = op.routing.top_k;
    pt_softmax softmax = {.largest = largest_logit(t), .total = 1};
    bool finite = !isnan(softmax.largest), by_logit = !finite || pt_route_is_plain(&op);
    auto choose = [&](int k, int e) {
        if (threadIdx.x == 0)
            t.choices[k] = e;
    };
    bool demands = op.demand.rows && !pt_route_is_padding(&op, t.row);
    if (demands)
        demand += pt_route_demand_offset(&op, t.row);
    if (by_logit || demands) {
        PT_EACH_OF_LANE (e, t.n_experts)
            t.kept[e] = finite ? pt_route_comparable(t.logits[e]) : 0;
        visit_best(t.kept, t.n_experts, top_k, [&](int k, int e) {
            choose(k, e);
            if (threadIdx.x == 0 && demands)
                atomicAdd(demand + e, 1);
        });
    }
    if (!by_logit) {
        keep_merits(op, t, softmax.largest);
        visit_best(t.kept, t.n_experts, top_k, choose);
    }
    __syncwarp();

    if (op.routing.function == PT_SOFTMAX)
        softmax.total = sum_exponentials(t, softmax.largest);
    chosen c = score_choices(op.routing, t, softmax);
    PT_EACH_CHOICE (turn, k, op.routing)
        op.weights[t.row * top_k + k] =
            finite ? (float)(c.scores[turn] / c.divisor * op.routing.scale) : NAN;
}

/* Counts are kept in integers, whose atomic sums do not depend on their order. */
static __global__ void clear_tallies(int32_t *tallies, int64_t count)
{
    PT_EACH_COL (i, count, 1)
        tallies[i] = 0;
}

static __global__ void store_demand(float *demand, const int32_t *tallies, int64_t count)
{
    PT_EACH_COL (i, count, 1)
        demand[i] = (float)tallies[i];
}

cudaError_t route(const queue &q, const pt_op &op)
{
    const pt_route_op &r = op.route;
    int32_t *tallies = (int32_t *)op.workspace;
    int64_t count = r.demand.rows ? r.sequences.n_sequences * r.logits.cols : 0;
    PT_RETURN_IF_FAILED(launch_over(
        q, clear_tallies, {.rows = 1, .cols = count, .cols_per_thread = 1}, tallies, count));
    PT_RETURN_IF_FAILED(launch_warps(q, route_tokens, r, tallies));
    return launch_over(q, store_demand, {.rows = 1, .cols = count, .cols_per_thread = 1},
                       (float *)r.demand.data, tallies, count);
}

/* Adds the part of the weights' gradient that falls on the chosen. Returns the part that falls on
 * every expert, as a multiple of the row's softmax. */
PT_INLINE double add_weight_gradient(const pt_route_op &op, const token &t, pt_softmax softmax)
{
    const pt_routing &routing = op.routing;
    const float *dweights = op.dweights + t.row * routing.top_k;
    chosen c = score_choices(routing, t, softmax);
    double mean = 0, on_all = 0;
    if (pt_route_normalises(&routing)) {
        PT_EACH_CHOICE (turn, k, routing)
            mean += dweights[k] * c.scores[turn] / c.divisor;
        mean = warp_reduce(mean);
    }
    __syncwarp(); /* Other lanes have written these experts, and will read them. */
    PT_EACH_CHOICE (turn, k, routing) {
        double dscore = routing.scale * (dweights[k] - mean) / c.divisor;
        t.kept[t.choices[k]] +=
            (float)(dscore * pt_route_slope(routing.function, (float)c.scores[turn]));
        on_all -= dscore * c.scores[turn];
    }
    __syncwarp();
    return routing.function == PT_SOFTMAX ? warp_reduce(on_all) : 0;
}

/* Returns an expert's score, up to a factor that all experts share. */
PT_INLINE float rough_score(pt_score_function function, float logit, float largest)
{
    if (pt_route_is_softmax(function))
        return expf(logit - largest);
    return function == PT_SIGMOID ? 1 / (1 + expf(-logit))
                                  : (float)pt_route_score(PT_SQRT_SOFTPLUS, logit, {});
}

/* Starts the row's gradient with that of its two balancing penalties, and returns them. */
PT_INLINE pt_router_sums keep_balance_gradient(const pt_route_op &op, const token &t, float largest,
                                               const float *total_demand)
{
    const float *of_sequence = (const float *)op.demand.data + pt_route_demand_offset(&op, t.row);
    const float *of_all = op.sequences.has_ids ? of_sequence : total_demand;
    pt_router_sums units = pt_route_units(&op, t.row);
    float total = 0;
    two_sums priced = {};
    PT_EACH_OF_LANE (e, t.n_experts) {
        float score = t.kept[e] = rough_score(op.routing.function, t.logits[e], largest);
        total += score;
        priced = priced + two_sums{.first = score * of_all[e], .second = score * of_sequence[e]};
    }
    float inverse = 1 / (warp_reduce(total) + (float)PT_SCORE_EPSILON);
    priced = warp_reduce(priced);
    float aux_mean = priced.first * inverse, seq_mean = priced.second * inverse;
    float aux_pull = (float)pt_route_pull(&op, op.aux_coeff, units.aux);
    float seq_pull = (float)pt_route_pull(&op, op.seq_aux_coeff, units.seq_aux);
    PT_EACH_OF_LANE (e, t.n_experts)
        t.kept[e] = pt_route_slope(op.routing.function, t.kept[e]) * inverse *
                    (aux_pull * (of_all[e] - aux_mean) + seq_pull * (of_sequence[e] - seq_mean));
    return {units.aux * aux_mean, units.seq_aux * seq_mean, 0};
}

/* A row that is not finite has a NaN for its largest logit, which reaches all of its gradient. */
static __global__ void differentiate_tokens(pt_route_op op, pt_route_backward_work work)
{
    token t = token_of_warp(op);
    if (t.row >= op.logits.rows)
        return;
    float largest = largest_logit(t);
    pt_softmax softmax = {.largest = largest, .total = sum_exponentials(t, largest)};
    pt_router_sums penalties = {};
    bool counts = !pt_route_is_padding(&op, t.row);
    if (pt_route_balances(&op) && counts)
        penalties = keep_balance_gradient(op, t, largest, work.total_demand);
    else
        PT_EACH_OF_LANE (e, t.n_experts)
            t.kept[e] = 0;
    double on_all = add_weight_gradient(op, t, softmax);
    if (op.z_unit != 0) {
        double log_sum_exp = largest + log(softmax.total), unit = pt_route_units(&op, t.row).z;
        penalties.z = unit * log_sum_exp * log_sum_exp;
        on_all += 2 * pt_route_pull(&op, op.z_coeff, unit) * log_sum_exp;
    }
    float factor = (float)(on_all / softmax.total);
    span dlogits = row_of(op.dlogits, t.row);
    PT_EACH_OF_LANE (e, t.n_experts)
        store_one(dlogits, e, t.kept[e] + factor * expf(t.logits[e] - largest));
    if (threadIdx.x == 0)
        work.penalties[t.row] = isnan(largest) ? pt_router_sums{NAN, NAN, NAN} : penalties;
    if (op.load.rows && counts)
        PT_EACH_OF_LANE (k, op.routing.top_k)
            atomicAdd(work.load + t.choices[k], 1);
}

static __global__ void start_experts(pt_route_op op, pt_route_backward_work work)
{
    int64_t n_sequences = pt_route_balances(&op) ? op.sequences.n_sequences : 0;
    PT_EACH_COL (e, op.logits.cols, 1) {
        float total = 0;
        for (int64_t s = 0; s < n_sequences; s++)
            total += ((const float *)op.demand.data)[s * op.logits.cols + e];
        work.total_demand[e] = total;
        work.load[e] = 0;
    }
}

static __global__ void __launch_bounds__(most_threads, 1)
    add_totals(pt_route_op op, pt_route_backward_work work)
{
    for (int64_t e = threadIdx.x; op.load.rows && e < op.logits.cols; e += blockDim.x)
        ((float *)op.load.data)[e] += (float)work.load[e];
    pt_router_sums sums = {};
    for (int64_t row = threadIdx.x; row < op.logits.rows; row += blockDim.x) {
        sums.aux += work.penalties[row].aux;
        sums.seq_aux += work.penalties[row].seq_aux;
        sums.z += work.penalties[row].z;
    }
    sums = {.aux = team_reduce(sums.aux),
            .seq_aux = team_reduce(sums.seq_aux),
            .z = team_reduce(sums.z)};
    if (threadIdx.x == 0)
        pt_route_add_penalties(&op, sums);
}

cudaError_t route_backward(const queue &q, const pt_op &op)
{
    const pt_route_op &r = op.route;
    pt_route_backward_work work = pt_workspace_route_backward(&r, op.workspace);
    PT_RETURN_IF_FAILED(launch_over(
        q, start_experts, {.rows = 1, .cols = r.logits.cols, .cols_per_thread = 1}, r, work));
    PT_RETURN_IF_FAILED(launch_warps(q, differentiate_tokens, r, work));
    unsigned threads = team_size(pt_max(warp_size, r.logits.rows), most_threads);
    return launch(q, add_totals, 1, threads, 0, r, work);
}

static __global__ void nudge_biases(pt_balance_op op)
{
    if (op.state->skipped)
        return;
    double total = 0;
    PT_EACH_OF_LANE (e, op.load.cols)
        total += ((const float *)op.load.data)[e];
    total = warp_reduce(total);
    PT_EACH_OF_LANE (e, op.load.cols)
        pt_balance_nudge(&op, e, total);
}

cudaError_t balance(const queue &q, const pt_op &op)
{
    return launch(q, nudge_biases, 1, warp_size, 0, op.balance);
}

} // namespace pt
