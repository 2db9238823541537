/* Builds a plan, phase by phase. */
#include <limits.h>

#include "base/count.h"
#include "model/rope.h"
#include "plan/phases.h"

/* The embedding goes with the first chunk, and the head with the last. */
static void cut_into_chunks(pt_arena *arena, pt_plan *plan)
{
    const pt_model_config *config = &plan->config->model;
    plan->n_chunks = plan->mesh.size[PT_PP] * (int)config->virtual_pipeline_model_parallel_size;
    plan->chunk_starts = PT_NEW(arena, int, plan->n_chunks + 1);
    int64_t n_layers = 0;
    for (int chunk = 1, block = 0; chunk < plan->n_chunks; chunk++) {
        n_layers += config->chunk_layers[chunk - 1];
        while (plan->model.blocks[block].layer < n_layers)
            block++;
        plan->chunk_starts[chunk] = block;
    }
    plan->chunk_starts[plan->n_chunks] = plan->model.n_blocks;
}

static void build_lists(pt_arena *arena, pt_plan *plan, bool training, int64_t micro_batch,
                        int64_t global_batch, int n_groups)
{
    int n_microbatches = (int)(global_batch / micro_batch / plan->mesh.size[PT_DP]);
    pt_action_list blank = {
        .training = training,
        .micro_batch_size = micro_batch,
        .n_microbatches = n_microbatches,
        .n_listed = pt_plan_n_listed(plan, n_microbatches, n_groups),
    };
    pt_arena shared = {0};
    pt_timetable timetable = pt_plan_timetable(&shared, plan, &blank);
    if (training)
        plan->bubble = timetable.bubble;
    for (int i = 0; i < plan->mesh.size[PT_PP]; i++) {
        pt_stage *stage = &plan->stages[i];
        pt_action_list *list = training ? &stage->update : &stage->evaluation;
        pt_arena temporary = {0};
        *list = blank;
        pt_plan_weave(arena, stage, list, pt_plan_schedule(&temporary, stage, &timetable));
        pt_plan_order(stage, list);
        pt_arena_free(&temporary);
    }
    pt_arena_free(&shared);
}

static int add_persistent(pt_arena *arena, pt_stage *stage, int64_t bytes)
{
    pt_buffer buffer = {.pool = PT_ACTIVATIONS, .persistent = true, .bytes = bytes};
    return pt_plan_add_buffer(arena, stage, buffer);
}

static void finish_stage(pt_arena *arena, pt_stage *stage)
{
    const pt_plan *plan = stage->plan;
    pt_plan_graphs(arena, stage);
    int64_t feed_bytes =
        pt_max(pt_plan_feed(plan, &stage->update).end, pt_plan_feed(plan, &stage->evaluation).end);
    int64_t rope_floats = pt_rope_n_rows(plan->config) * pt_rope_width(&plan->config->model);
    stage->step_state = add_persistent(arena, stage, sizeof(pt_step_state));
    stage->feed = add_persistent(arena, stage, feed_bytes);
    stage->rope_table = add_persistent(arena, stage, rope_floats * pt_dtype_bytes(PT_F32));
    pt_matrix history = pt_plan_amax_history(plan, NULL);
    stage->amax_history =
        add_persistent(arena, stage, history.rows * history.cols * pt_dtype_bytes(PT_F32));
    pt_plan_place_buffers(arena, stage);
}

const pt_plan *pt_plan_abridged(pt_arena *arena, const pt_config *config, int n_groups)
{
    pt_plan *plan = PT_NEW(arena, pt_plan, 1);
    plan->config = config;
    plan->mesh = pt_mesh_of(config);
    plan->model = pt_model_build(arena, config);
    cut_into_chunks(arena, plan);

    int n_stages = plan->mesh.size[PT_PP];
    plan->stages = PT_NEW(arena, pt_stage, n_stages);
    for (int i = 0; i < n_stages; i++) {
        plan->stages[i] = (pt_stage){.plan = plan, .index = i};
        add_persistent(arena, &plan->stages[i], 0); /* PT_NO_BUFFER */
        pt_plan_units(arena, &plan->stages[i]);
        pt_plan_unit_buffers(arena, &plan->stages[i]);
    }
    if (!config->validation.skip_train)
        build_lists(arena, plan, true, config->train.micro_batch_size,
                    config->train.global_batch_size, n_groups);
    if (pt_plan_evaluates(config, PT_VALID) || pt_plan_evaluates(config, PT_TEST))
        build_lists(arena, plan, false, config->validation.eval_micro_batch_size,
                    config->validation.eval_global_batch_size, n_groups);
    for (int i = 0; i < n_stages; i++)
        finish_stage(arena, &plan->stages[i]);
    plan->flops =
        pt_plan_sample_flops(plan) * (double)config->train.global_batch_size / config->world_size;
    return plan;
}

const pt_plan *pt_plan_build(pt_arena *arena, const pt_config *config)
{
    return pt_plan_abridged(arena, config, INT_MAX);
}
