/* Finds the sizes nearest to a refused mesh that work. Arithmetic proposes them, and the rules
 * themselves judge each proposal. */
#include "config/rules/mesh_sizes.h"

#include <stdlib.h>
#include <string.h>

#include "base/count.h"
#include "config/pipeline.h"
#include "config/rules/rules.h"
#include "config/sublayers.h"

enum { MAX_CHOICES = 24, MAX_EP_CHOICES = 8, MAX_TRIALS = 256, MAX_WORLD_STEPS = 32 };

enum { TP, CP, PP, EP, VPP, GROUP, ETP, INSTANCES, FIRST, LAST, BATCH, EVAL_BATCH, N_SIZES };
static const char *const keys[N_SIZES] = {TP_KEY,
                                          CP_KEY,
                                          PP_KEY,
                                          EP_KEY,
                                          VPP_KEY,
                                          GROUP_KEY,
                                          ETP_KEY,
                                          INSTANCES_KEY,
                                          FIRST_KEY,
                                          LAST_KEY,
                                          "train.global_batch_size",
                                          "validation.eval_global_batch_size"};

#define UNSET (-1.0)

typedef struct {
    double of[N_SIZES];
    double cost;
} sizes;

/* What the search holds fixed. */
typedef struct {
    sizes written;
    double world; /* 0 where it follows the sizes. */
    double layers, counted_layers, written_chunks, least_instances, micro_batch, eval_micro_batch;
    double n_experts, expert_width; /* 0 in a dense model. */
    bool has_experts, rounds_batch;
} givens;

static double gcd(double a, double b)
{
    return b >= 1 ? gcd(b, fmod(a, b)) : a;
}

static double lcm(double a, double b)
{
    return a / gcd(a, b) * b;
}

/* The greatest common divisor of the sizes that these ranks must divide, or 0 if there are none. */
static double common_size(pt_settings *s, pt_splitter split)
{
    double common = 0;
    for (pt_sublayer_kind kind = 0; kind < PT_SUBLAYER_KINDS; kind++)
        PT_FOR_SIZES (size, kind)
            if (size->split == split && !size->replicates && ON(pt_sublayer_kinds[kind].present))
                common = gcd(common, GET(size->key));
    return common;
}

static double etp_of(const double *of)
{
    return of[ETP] == UNSET ? pt_default_etp(of[TP], of[EP]) : of[ETP];
}

static double smallest_world(const double *of, bool has_experts)
{
    double expert_ranks = etp_of(of) * of[EP] * (has_experts ? of[INSTANCES] : 1);
    return lcm(of[TP] * lcm(of[CP], of[INSTANCES]), expert_ranks) * of[PP];
}

/* An imported model that is not on this machine counts as dense, unless ep is above 1. */
double pt_smallest_world(pt_settings *s)
{
    double of[N_SIZES] = {
        [TP] = GET(TP_KEY), [CP] = GET(CP_KEY),   [PP] = GET(PP_KEY),
        [EP] = GET(EP_KEY), [ETP] = GET(ETP_KEY), [INSTANCES] = GET(INSTANCES_KEY)};
    return smallest_world(of, of[EP] > 1 || pt_settings_at(s, "has_experts")->number != 0);
}

static bool works(const pt_settings *settings, const sizes *z, double world)
{
    pt_arena arena = {0};
    pt_config_request request = {.world_size = (int)world};
    pt_settings trial = *settings, *s = &trial;
    trial.arena = &arena;
    trial.request = &request;
    trial.findings = &(pt_findings){0};
    trial.values = memcpy(PT_NEW(&arena, pt_value, pt_schema_count), s->before_mesh,
                          pt_schema_count * sizeof *s->values);
    for (int i = 0; i < N_SIZES; i++) {
        pt_value *value = pt_settings_at(s, keys[i]);
        value->set = z->of[i] != UNSET;
        value->number = fmax(z->of[i], 0);
        if (!value->set)
            value->written = NULL;
    }
    pt_settings_resolve_mesh(s);
    bool refused = false;
    for (const pt_rule *rule = pt_mesh_rules; rule->id && !refused; rule++) {
        s->read_doubt = false;
        refused = rule->kind == PT_REFUSE && rule->broken(s) && !s->read_doubt;
    }
    pt_arena_free(&arena);
    return !refused;
}

static double distance(double a, double b)
{
    return fabs(log(fmax(a, 1) / fmax(b, 1)));
}

/* Fills `out` with the divisors of `count` from `least` on that lie nearest to `wanted`, nearest
 * first, and returns how many. */
static int nearest_divisors(double count, double least, double wanted, double *out, int room)
{
    int n = 0;
    for (int64_t low = 1; (double)(low * low) <= count; low++) {
        if ((int64_t)count % low)
            continue;
        double pair[] = {(double)low, count / (double)low};
        for (int i = pair[0] == pair[1]; i < 2; i++) {
            if (pair[i] < least)
                continue;
            int at = n;
            for (; at > 0 && distance(pair[i], wanted) < distance(out[at - 1], wanted); at--)
                if (at < room)
                    out[at] = out[at - 1];
            if (at < room)
                out[at] = pair[i];
            n += n < room;
        }
    }
    return n;
}

static double nearest_multiple(double count, double unit)
{
    return unit >= 1 && count >= 1
               ? fmax(1, fmin(round(count / unit), floor(INT32_MAX / unit))) * unit
               : count;
}

static void fit_pipeline(const givens *g, double *of)
{
    int n_ends = (of[FIRST] != UNSET) + (of[LAST] != UNSET);
    double rest = g->layers - fmax(of[FIRST], 0) - fmax(of[LAST], 0);
    if (n_ends && (rest < 0 || (rest > 0 && n_ends >= of[PP]) || n_ends > of[PP])) {
        of[FIRST] = of[LAST] = UNSET;
        n_ends = 0;
    }
    if (g->written_chunks > 0 && of[PP] * of[VPP] != g->written_chunks)
        of[VPP] = UNSET;
    if (g->written_chunks == 0 && !n_ends && of[PP] * of[VPP] > g->counted_layers) {
        double most = floor(g->counted_layers / of[PP]);
        of[VPP] = most > 1 ? most : UNSET;
    }
    if (of[GROUP] != UNSET && of[GROUP] < of[PP] && (of[VPP] > 1 || g->written_chunks > of[PP]))
        of[GROUP] = of[PP];
}

static void fit_batches(const givens *g, double *of, double dp)
{
    double at_once = g->micro_batch * dp;
    if (!g->rounds_batch || of[BATCH] < at_once)
        of[BATCH] = nearest_multiple(of[BATCH], at_once);
    double eval_batch =
        of[EVAL_BATCH] != UNSET ? of[EVAL_BATCH] : of[BATCH] - fmod(of[BATCH], at_once);
    if (eval_batch >= 1 && !pt_divides(g->eval_micro_batch * dp, eval_batch))
        of[EVAL_BATCH] = nearest_multiple(eval_batch, g->eval_micro_batch * dp);
}

static void fit_etp(const givens *g, double *of)
{
    double ranks = g->world / (of[EP] * of[PP]);
    if (g->has_experts && pt_divides(of[INSTANCES], ranks))
        ranks /= of[INSTANCES];
    else if (g->has_experts && pt_divides(g->least_instances, ranks))
        ranks /= g->least_instances;
    double multiple = gcd(ranks, g->expert_width), etp = etp_of(of);
    if (pt_divides(etp, multiple))
        return;
    of[ETP] = UNSET;
    if (g->has_experts)
        nearest_divisors(multiple, 1, etp, &of[ETP], 1);
}

/* Changes the other keys as far as the four axes require. False if no change can suit them. */
static bool fit(const givens *g, double *of)
{
    double model_ranks = of[TP] * of[CP] * of[PP];
    if (!pt_divides(model_ranks, g->world) || !pt_divides(of[EP] * of[PP], g->world))
        return false;
    fit_etp(g, of);
    double world = g->world > 0 ? g->world : smallest_world(of, g->has_experts);
    if (world > PT_MAX_WORLD && g->world == 0) {
        of[ETP] = g->has_experts ? 1 : UNSET;
        of[INSTANCES] = g->least_instances;
        world = smallest_world(of, g->has_experts);
    }
    if (world > PT_MAX_WORLD)
        return false;
    double dp = world / model_ranks;
    double edp = world / (etp_of(of) * of[EP] * of[PP]);
    double replicas = g->has_experts ? gcd(dp * of[CP], edp) : dp * of[CP];
    fit_pipeline(g, of);
    fit_batches(g, of, dp);
    return pt_divides(of[INSTANCES], replicas) ||
           nearest_divisors(replicas, g->least_instances, of[INSTANCES], &of[INSTANCES], 1);
}

/* A new batch size costs extra because it changes what is trained, and so does a new axis. */
static double cost(const double *written, const double *of)
{
    double sum = 0;
    for (int i = 0; i < N_SIZES; i++) {
        if (of[i] == written[i])
            continue;
        bool is_axis = i <= EP;
        sum += 1 + distance(of[i], written[i]) * (is_axis ? 1 : 0.5);
        sum += 3 * (i >= BATCH) + 8 * (is_axis && written[i] == 1);
    }
    return sum;
}

static int by_cost(const void *left, const void *right)
{
    const sizes *a = left, *b = right;
    for (int i = -1; i <= EP; i++) {
        double difference = i < 0 ? a->cost - b->cost : a->of[i] - b->of[i];
        if (difference != 0)
            return difference < 0 ? -1 : 1;
    }
    return 0;
}

static givens read_givens(const pt_settings *settings)
{
    pt_settings now = *settings, before = *settings, *s = &now;
    before.values = (pt_value *)settings->before_mesh;
    bool needs_instances =
        GET(INSTANCES_KEY) > 1 &&
        (GET("ddp.outer") == PT_OPTIM || GET("dist.sharp_enabled_group") == PT_SHARP_DP_REPLICA);
    givens g = {.world = s->request->world_size,
                .layers = GET("model.num_layers"),
                .counted_layers = ON("model.num_layers") ? GET("counted_layers") : INT32_MAX,
                .written_chunks = GET("written_chunks"),
                .least_instances = 1 + needs_instances,
                .micro_batch = GET("train.micro_batch_size"),
                .eval_micro_batch = GET("validation.eval_micro_batch_size"),
                .n_experts = common_size(s, PT_BY_EP),
                .expert_width = common_size(s, PT_BY_ETP),
                .has_experts = ON("has_experts") ||
                               (pt_settings_at(s, "has_experts")->in_doubt && GET(EP_KEY) > 1),
                .rounds_batch = ON("train.decrease_batch_size_if_needed")};
    s = &before;
    for (int i = 0; i < N_SIZES; i++)
        g.written.of[i] = GET_OR(keys[i], UNSET);
    return g;
}

/* A number that every size of the axis worth trying divides, apart from the written one. */
static double axis_multiple(pt_settings *s, const givens *g, int axis)
{
    double count = g->written_chunks;
    if (axis == TP)
        count = common_size(s, PT_BY_TP);
    else if (axis == EP)
        count = g->has_experts ? g->n_experts : 1;
    else if (axis == CP)
        count = GET("dataset.seq_length");
    else if (count == 0 && g->world == 0)
        count = fmin(g->written.of[PP], g->counted_layers);
    return fmin(gcd(g->world, count), 0x1p40);
}

/* Lists the sizes to try for an axis: the written one, 1, and the nearest others. */
static int axis_choices(pt_settings *s, const givens *g, int axis, double *out)
{
    double written = g->written.of[axis];
    double target = axis == PP ? fmin(written, g->counted_layers) : written;
    out[0] = written;
    out[1] = 1;
    return 2 + nearest_divisors(axis_multiple(s, g, axis), 2, target, out + 2,
                                (axis == EP ? MAX_EP_CHOICES : MAX_CHOICES) - 2);
}

static const char *changes(pt_settings *s, const givens *g, const sizes *z)
{
    const char *text = "";
    for (int i = 0; i < N_SIZES; i++)
        if (z->of[i] != g->written.of[i])
            text = FORMAT("%s %s=%s", text, keys[i],
                          z->of[i] == UNSET ? "null" : FORMAT("%.0f", z->of[i]));
    return text;
}

/* Returns the cheapest change that works, as overrides that each follow a space; or NULL. */
static const char *nearest_changes(pt_settings *s, const givens *g)
{
    double choices[EP + 1][MAX_CHOICES];
    int n[EP + 1], n_meshes = 1, n_found = 0;
    for (int axis = TP; axis <= EP; n_meshes *= n[axis++])
        n[axis] = axis_choices(s, g, axis, choices[axis]);
    sizes *found = PT_NEW(s->arena, sizes, n_meshes);
    for (int i = 0; i < n_meshes; i++) {
        sizes *z = &found[n_found];
        *z = g->written;
        for (int axis = TP, rest = i; axis <= EP; rest /= n[axis++])
            z->of[axis] = choices[axis][rest % n[axis]];
        if (fit(g, z->of)) {
            z->cost = cost(g->written.of, z->of);
            n_found++;
        }
    }
    qsort(found, n_found, sizeof *found, by_cost);
    /* Past the nearest few, only purely data-parallel meshes are tried, as they seldom fail. */
    for (int i = 0, n_tried = 0; i < n_found; i++) {
        const double *of = found[i].of;
        bool repeated = i > 0 && by_cost(&found[i - 1], &found[i]) == 0;
        if (!repeated && (n_tried++ < MAX_TRIALS || of[TP] * of[CP] * of[PP] * of[EP] == 1) &&
            works(s, &found[i], g->world))
            return changes(s, g, &found[i]);
    }
    return NULL;
}

/* The first world below (-1) or above (1) the given one on which nothing need change; or 0. */
static int nearest_world(pt_settings *s, const givens *g, int direction)
{
    double unit = smallest_world(g->written.of, g->has_experts);
    double start = direction < 0 ? ceil(g->world / unit) : floor(g->world / unit);
    for (int step = 1; g->world > 0 && step <= MAX_WORLD_STEPS; step++) {
        double world = (start + direction * step) * unit;
        if (world >= 1 && world <= PT_MAX_WORLD && works(s, &g->written, world))
            return (int)world;
    }
    return 0;
}

const char *pt_nearest_sizes(pt_settings *s)
{
    if (s->nearest)
        return s->nearest;
    givens g = read_givens(s);
    const char *overrides = nearest_changes(s, &g);
    const char *where = g.world > 0 ? FORMAT(" on a world of %.0f", g.world) : "";
    s->nearest = overrides ? FORMAT("The nearest sizes that work%s:%s.", where, overrides)
                           : FORMAT("No sizes near these work%s.", where);
    int below = nearest_world(s, &g, -1), above = nearest_world(s, &g, 1);
    if (below || above)
        s->nearest = FORMAT("%s Those written work on a world of %d%s.", s->nearest,
                            below ? below : above, below && above ? FORMAT(" or %d", above) : "");
    return s->nearest;
}
