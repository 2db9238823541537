#include "base/count.h"
#include "model/rope.h"
#include "plan/stages.h"

bool pt_plan_evaluates(const pt_config *config, pt_split split)
{
    return config->validation.eval_iters > 0 && config->dataset.split[split] > 0;
}

pt_feed_layout pt_plan_feed(const pt_plan *plan, const pt_action_list *list)
{
    int64_t n_sequences = list->n_microbatches * list->micro_batch_size;
    int64_t token_bytes = n_sequences * plan->config->dataset.seq_length * (int64_t)sizeof(int32_t);
    pt_feed_layout layout = {.samples = sizeof(pt_rate_window)};
    layout.tokens = layout.samples + n_sequences * (int64_t)sizeof(int64_t);
    layout.labels = layout.tokens + token_bytes;
    layout.end = layout.labels + token_bytes;
    return layout;
}

static pt_action_list build_list(pt_arena *arena, pt_plan *plan, bool training, int64_t micro_batch,
                                 int64_t global_batch)
{
    pt_action_list list = {
        .training = training,
        .micro_batch_size = micro_batch,
        .n_microbatches =
            (int)(global_batch / micro_batch / pt_mesh_size(&plan->mesh, PT_DATA_AXES)),
    };
    pt_arena temporary = {0};
    pt_plan_weave(arena, plan, &list, pt_plan_schedule(&temporary, plan, &list));
    pt_plan_order(plan, &list);
    pt_arena_free(&temporary);
    return list;
}

static int add_fixture(pt_arena *arena, pt_plan *plan, int64_t bytes)
{
    pt_buffer buffer = {.pool = PT_ACTIVATIONS, .persistent = true, .bytes = bytes};
    return pt_plan_add_buffer(arena, plan, buffer);
}

const pt_plan *pt_plan_build(pt_arena *arena, const pt_config *config)
{
    pt_plan *plan = PT_NEW(arena, pt_plan, 1);
    plan->config = config;
    plan->mesh = pt_mesh_of(config);
    plan->placement = pt_placement_of(&config->ddp, &plan->mesh);
    plan->model = pt_model_build(arena, config);
    add_fixture(arena, plan, 0); /* PT_NO_BUFFER */
    pt_plan_units(arena, plan);

    if (!config->validation.skip_train)
        plan->update = build_list(arena, plan, true, config->train.micro_batch_size,
                                  config->train.global_batch_size);
    if (pt_plan_evaluates(config, PT_VALID) || pt_plan_evaluates(config, PT_TEST))
        plan->evaluation = build_list(arena, plan, false, config->validation.eval_micro_batch_size,
                                      config->validation.eval_global_batch_size);
    pt_plan_graphs(arena, plan);

    int64_t feed_bytes =
        pt_max(pt_plan_feed(plan, &plan->update).end, pt_plan_feed(plan, &plan->evaluation).end);
    int64_t rope_floats = config->dataset.seq_length * pt_rope_width(&config->model);
    plan->step_state = add_fixture(arena, plan, sizeof(pt_step_state));
    plan->feed = add_fixture(arena, plan, feed_bytes);
    plan->rope_table = add_fixture(arena, plan, rope_floats * pt_dtype_bytes(PT_F32));
    pt_plan_place_buffers(plan);
    return plan;
}

int64_t pt_plan_bytes(const pt_plan *plan)
{
    int64_t bytes = 0;
    for (pt_pool pool = 0; pool < PT_POOL_COUNT; pool++)
        bytes += plan->pool_bytes[pool];
    return bytes;
}
