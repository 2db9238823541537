#include "plan/plan.h"

bool pt_plan_evaluates(const pt_config *config, pt_split split)
{
    return config->validation.eval_iters > 0 && config->dataset.split[split] > 0;
}

bool pt_plan_scales_loss(const pt_config *config)
{
    const pt_scaler_rules *scaler = &config->optimizer.scaler;
    return scaler->window || scaler->initial_scale != 1 || config->precision.weights == PT_F16;
}

pt_matrix pt_plan_amax_history(const pt_plan *plan, void *data)
{
    const pt_quantised_config *quantised = &plan->config->quantised;
    if (quantised->recipe != PT_DELAYED)
        return (pt_matrix){0};
    return pt_matrix_of(data, PT_F32, PT_PAST_AMAXES + quantised->amax_history_len,
                        (int64_t)PT_AMAXES_A_TENSOR * plan->model.n_tensors);
}

pt_feed_layout pt_plan_feed(const pt_plan *plan, const pt_action_list *list)
{
    pt_feed_layout layout = {
        .n_tokens =
            list->micro_batch_size * plan->config->dataset.seq_length / plan->mesh.size[PT_CP],
        .places = sizeof(pt_feed_head),
    };
    int64_t count = list->n_microbatches * layout.n_tokens;
    layout.tokens = layout.places + count * (int64_t)sizeof(int64_t);
    layout.labels = layout.tokens + count * (int64_t)sizeof(int32_t);
    layout.positions = layout.labels + count * (int64_t)sizeof(int32_t);
    layout.document_starts = layout.positions + count * (int64_t)sizeof(int32_t);
    int64_t n_starts = plan->config->dataset.reset_attention_mask ? count : 0;
    layout.weights = layout.document_starts + n_starts * (int64_t)sizeof(int32_t);
    layout.end = layout.weights + list->n_microbatches * (int64_t)sizeof(float);
    return layout;
}

const pt_stage *pt_plan_stage_of(const pt_plan *plan, int rank)
{
    return &plan->stages[pt_mesh_index(&plan->mesh, rank, PT_PP)];
}

const pt_stage *pt_plan_fullest(const pt_plan *plan)
{
    const pt_stage *fullest = plan->stages;
    for (int i = 1; i < plan->mesh.size[PT_PP]; i++)
        if (pt_stage_bytes(&plan->stages[i]) > pt_stage_bytes(fullest))
            fullest = &plan->stages[i];
    return fullest;
}

int64_t pt_stage_bytes(const pt_stage *stage)
{
    int64_t bytes = 0;
    for (pt_pool pool = 0; pool < PT_DEVICE_POOLS; pool++)
        bytes += stage->pool_bytes[pool];
    return bytes;
}
