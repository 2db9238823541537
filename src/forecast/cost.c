#include "forecast/cost.h"

#include "base/count.h"

#define NODE_RANKS 8
#define TERAFLOPS 600
#define MEMORY_GB_S 3000
#define NODE_GB_S 300
#define NETWORK_GB_S 40
#define OP_US 4
#define COLLECTIVE_US 10
#define MEMBER_US 1
#define OVERLAP_PERCENT 25

#define QUOTED(number) #number
#define TEXT(name) QUOTED(name)

/* clang-format off */
const char *const pt_cost_model[PT_COST_MODEL_LINES] = {
    "update = (microbatches + bubble) x the slowest stage's microbatch + last reductions + step",
    "a pass: " TEXT(TERAFLOPS) " TFLOP/s, weights and gradients at " TEXT(MEMORY_GB_S) " GB/s, and "
        TEXT(OP_US) " us an op",
    "traffic: " TEXT(NODE_GB_S) " GB/s in a node of " TEXT(NODE_RANKS) " ranks, and "
        TEXT(NETWORK_GB_S) " GB/s a rank between nodes",
    "a collective: also " TEXT(COLLECTIVE_US) " us, and " TEXT(MEMBER_US) " us for each member",
    "tp, cp and ep traffic counts in full; data and pp traffic by " TEXT(OVERLAP_PERCENT)
        "% while compute hides it",
};
/* clang-format on */

/* fmax() is a call, and this runs millions of times. */
static double larger(double a, double b)
{
    return a > b ? a : b;
}

/* A ring leaves a node through the links of all its members there. An all-to-all cannot. */
static double link_seconds(const pt_mesh *mesh, pt_axis axis, double bytes, double n_collectives)
{
    double size = mesh->size[axis], near = larger(1, (double)NODE_RANKS / mesh->stride[axis]);
    if (size == 1)
        return 0;
    double between = size <= near         ? NODE_GB_S
                     : axis == PT_EXPERTS ? NETWORK_GB_S * (size - 1) / (size - near)
                                          : NETWORK_GB_S * near;
    return bytes / (1e9 * (between < NODE_GB_S ? between : NODE_GB_S)) +
           n_collectives * 1e-6 * (COLLECTIVE_US + MEMBER_US * size);
}

static double pass_seconds(const pt_config *config, const pt_mesh *mesh, const pt_block_work *block,
                           pt_pass_kind kind)
{
    const pt_pass_work *pass = &block->passes[kind];
    int64_t each = pt_dtype_bytes(config->precision.weights) +
                   (kind == PT_WHOLE_BACKWARD && !config->peft.enabled
                        ? 2 * pt_dtype_bytes(config->precision.gradients)
                        : 0);
    double touched = pass->n_ops ? (double)(each * (block->n_weights[0] + block->n_weights[1])) : 0;
    double seconds = pass->flops / (TERAFLOPS * 1e12) + touched / (MEMORY_GB_S * 1e9) +
                     pass->n_ops * OP_US * 1e-6;
    for (pt_axis axis = 0; axis < PT_AXIS_COUNT; axis++)
        if (pass->sent.n_collectives[axis])
            seconds +=
                link_seconds(mesh, axis, pass->sent.bytes[axis], pass->sent.n_collectives[axis]);
    return seconds;
}

typedef struct {
    double seconds[PT_PASS_KINDS];
} pass_times;

/* Returns the times of each kind of block. */
static const pass_times *times_of(pt_arena *arena, const pt_config *config, const pt_mesh *mesh,
                                  const pt_model_work *work)
{
    pass_times *times = PT_NEW(arena, pass_times, work->n_kinds);
    for (int i = 0; i < work->n_kinds; i++)
        for (pt_pass_kind kind = 0; kind < PT_PASS_KINDS; kind++)
            times[i].seconds[kind] = pass_seconds(config, mesh, &work->kinds[i], kind);
    return times;
}

static double residual_bytes(const pt_config *config, const pt_mesh *mesh)
{
    pt_matrix x =
        pt_frame_of(config, &(pt_groups){.mesh = mesh}, NULL, config->train.micro_batch_size, true)
            .input;
    return (double)x.rows * (double)x.cols * (double)pt_dtype_bytes(x.dtype);
}

static int microbatches_of(const pt_config *config, const pt_mesh *mesh)
{
    return pt_plan_most_microbatches(config, mesh, config->train.micro_batch_size,
                                     config->train.global_batch_size);
}

static void add_block(pt_stage_load *load, const pt_block_work *block, const double *seconds,
                      bool repeats)
{
    const pt_pass_cost *forward = &block->passes[PT_WHOLE_FORWARD].cost;
    const pt_pass_cost *backward = &block->passes[PT_WHOLE_BACKWARD].cost;
    int64_t kept = repeats ? 0 : forward->saved_bytes;
    load->seconds += seconds[PT_WHOLE_FORWARD] + seconds[PT_WHOLE_BACKWARD] +
                     (repeats ? seconds[PT_UNREAD_FORWARD] : 0);
    load->saved_bytes += (double)kept;
    load->passing_bytes = larger(load->passing_bytes,
                                 (double)(backward->saved_bytes - kept + backward->scratch_bytes));
    for (int i = 0; i < 2; i++) {
        load->n_weights[i] += (double)block->n_weights[i];
        load->n_read[i] += (double)block->n_weights[i] * (2 + repeats);
        load->n_blocks[i] += block->n_weights[i] > 0;
    }
    load->most_weights =
        larger(load->most_weights, (double)(block->n_weights[0] + block->n_weights[1]));
}

/* The weights of a block that an earlier block of its stage already holds. */
static double shared_weights(const pt_model_config *m, const pt_model_work *work,
                             const pt_block *block, int kind, int of_experts)
{
    double all = (double)work->kinds[kind].n_weights[of_experts];
    if (block->depth > 1 && m->mtp_use_repeated_layer)
        return all;
    if (block->layer < m->num_layers || block->type->module || of_experts)
        return 0;
    bool is_alone = m->pipeline_model_parallel_size == 1,
         tied = m->share_embeddings_and_output_weights;
    if (block->type != &pt_joining_block)
        return block->depth || (is_alone && tied) ? all : 0;
    return block->depth > 1 || is_alone || tied ? (double)work->kinds[0].n_weights[0] : 0;
}

void pt_cost_load_stages(const pt_config *config, const pt_model *model, const pt_model_work *work,
                         pt_stage_load *loads)
{
    const pt_model_config *m = &config->model;
    pt_mesh mesh = pt_mesh_of(config);
    pt_arena temporary = {0};
    const pass_times *times = times_of(&temporary, config, &mesh, work);
    double residual = residual_bytes(config, &mesh);

    int64_t pp = mesh.size[PT_PP], last = pp * m->virtual_pipeline_model_parallel_size - 1;
    memset(loads, 0, (size_t)pp * sizeof *loads);
    for (int64_t i = 0, chunk = 0, first_layer = 0; i < model->n_blocks; i++) {
        const pt_block *block = &model->blocks[i];
        while (chunk < last && block->layer >= first_layer + m->chunk_layers[chunk])
            first_layer += m->chunk_layers[chunk++];
        bool with_layer =
            block->type->module && (m->recompute_method == PT_UNIFORM_RECOMPUTE ||
                                    (m->recompute_method == PT_BLOCK_RECOMPUTE && !block->depth &&
                                     block->layer - first_layer < m->recompute_num_layers));
        pt_stage_load *load = &loads[chunk % pp];
        int kind = work->kind_of_block[i];
        add_block(load, &work->kinds[kind], times[kind].seconds,
                  with_layer || block->type->module & m->recomputed_modules);
        if (i && !(with_layer && block[-1].type->module && block[-1].layer == block->layer))
            load->saved_bytes += residual;
        for (int of_experts = 0; of_experts < 2; of_experts++)
            load->n_weights[of_experts] -= shared_weights(m, work, block, kind, of_experts);
        load->trained_share = work->trained_share;
    }
    pt_arena_free(&temporary);
}

double pt_cost_least_seconds(const pt_config *config, const pt_model *model,
                             const pt_model_work *work)
{
    pt_mesh mesh = pt_mesh_of(config);
    pt_arena temporary = {0};
    const pass_times *times = times_of(&temporary, config, &mesh, work);
    double sum = 0;
    for (int i = 0; i < model->n_blocks; i++) {
        const double *seconds = times[work->kind_of_block[i]].seconds;
        sum += seconds[PT_WHOLE_FORWARD] + seconds[PT_WHOLE_BACKWARD];
    }
    pt_arena_free(&temporary);
    return sum / mesh.size[PT_PP] * microbatches_of(config, &mesh);
}

/* Bytes for each weight. */
typedef struct {
    double weights, gradients, wire, state;
} widths;

static widths widths_of(const pt_config *config, double trained_share)
{
    pt_precision p = config->precision;
    int64_t state = (p.master == p.weights ? 0 : pt_dtype_bytes(p.master)) + pt_dtype_bytes(p.m) +
                    (config->optimizer.optimizer == PT_ADAM ? pt_dtype_bytes(p.v) : 0);
    double packed = config->quantised.recipe == PT_NVFP4 ? 0.5 : 1;
    bool is_packed = config->quantised.param_gather && !config->peft.enabled;
    return (widths){.weights = is_packed ? packed : (double)pt_dtype_bytes(p.weights),
                    .gradients = trained_share * (double)pt_dtype_bytes(p.gradients),
                    .wire = trained_share * (double)pt_dtype_bytes(p.wire),
                    .state = trained_share * (double)state};
}

/* What sharding adds to a stage. */
typedef struct {
    double each_seconds, once_seconds, step_seconds, bytes;
} sharding_cost;

static void add_sharding(sharding_cost *cost, const pt_config *config, const pt_mesh *mesh,
                         widths w, const pt_stage_load *load, int of_experts)
{
    pt_axis inner = of_experts ? PT_EXPERT_INNER : PT_INNER;
    pt_axis outer = of_experts ? PT_EXPERT_OUTER : PT_OUTER;
    double n = mesh->size[inner], instances = mesh->size[outer], others = (n - 1) / n;
    double count = load->n_weights[of_experts], n_units = load->n_blocks[of_experts];
    bool shards_gradients = config->ddp.inner >= PT_OPTIM_GRADS;
    bool shards_weights = config->ddp.inner == PT_OPTIM_GRADS_PARAMS;
    bool shards_outer = config->ddp.outer == PT_OPTIM;
    if (!count)
        return;

    double n_gathered = shards_weights ? load->n_read[of_experts] : count * load->trained_share;
    *(shards_gradients ? &cost->each_seconds : &cost->once_seconds) +=
        link_seconds(mesh, inner, count * w.wire * others, n_units);
    *(shards_weights ? &cost->each_seconds : &cost->once_seconds) +=
        link_seconds(mesh, inner, n_gathered * w.weights * others, n_units * n_gathered / count);
    double across = (w.wire + (shards_outer ? w.weights : w.wire)) * (instances - 1) / instances;
    cost->once_seconds += link_seconds(mesh, outer, count / n * across, 2 * n_units);

    double state = count * w.state / n / (shards_outer ? instances : 1);
    cost->step_seconds += 2 * state / (MEMORY_GB_S * 1e9);
    cost->bytes += count * w.weights / (shards_weights ? n : 1) +
                   count * w.gradients / (shards_gradients ? n : 1) +
                   state * (1 - config->optimizer.offload_fraction);
    if (!of_experts && n > 1)
        cost->bytes +=
            load->most_weights * (shards_weights * w.weights + shards_gradients * w.gradients);
}

/* The part of the traffic's time that compute does not hide. */
static double exposed(double traffic_seconds, double compute_seconds)
{
    return larger(traffic_seconds * OVERLAP_PERCENT / 100, traffic_seconds - compute_seconds);
}

pt_cost pt_cost_of(const pt_config *config, const pt_stage_load *loads)
{
    pt_mesh mesh = pt_mesh_of(config);
    widths w = widths_of(config, loads->trained_share);
    int pp = mesh.size[PT_PP];
    int n_microbatches = microbatches_of(config, &mesh);
    double vpp = (double)config->model.virtual_pipeline_model_parallel_size;
    double messages = link_seconds(&mesh, PT_PP, 2 * vpp * residual_bytes(config, &mesh), 2 * vpp);

    double slowest = 0, ending = 0, fullest = 0;
    for (int stage = 0; stage < pp; stage++) {
        const pt_stage_load *load = &loads[stage];
        /* Among equal stages, the first holds the most activations. */
        if (stage && load->seconds == load[-1].seconds && load->saved_bytes == load[-1].saved_bytes)
            continue;
        sharding_cost cost = {.each_seconds = messages};
        for (int of_experts = 0; of_experts < 2; of_experts++)
            add_sharding(&cost, config, &mesh, w, load, of_experts);
        int in_flight = pt_plan_most_in_flight(&config->model, n_microbatches, stage);
        slowest = larger(slowest, load->seconds + exposed(cost.each_seconds, load->seconds));
        ending = larger(ending, exposed(cost.once_seconds, load->seconds) + cost.step_seconds);
        /* The chunks in flight may be smaller than the stage's mean. */
        double saved = 0.95 * in_flight * load->saved_bytes / vpp;
        fullest = larger(fullest, cost.bytes + saved + load->passing_bytes);
    }
    /* With fewer microbatches than stages, one microbatch's own journey sets the time. */
    double turns = larger(n_microbatches + (pp - 1) / vpp, pp + (n_microbatches - 1) / vpp);
    return (pt_cost){.seconds = turns * slowest + ending, .bytes = fullest};
}
