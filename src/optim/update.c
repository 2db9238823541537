#include "optim/update.h"

static pt_matrix part_of(pt_matrix row, const pt_optimizer_shard *shard, pt_range part)
{
    return row.rows ? pt_matrix_cols(row, part.first - shard->range.first, part.count) : row;
}

void pt_update_unit(pt_stream *stream, const pt_optimizer_config *config,
                    const pt_step_state *state, const pt_tensor *tensors, const pt_unit *unit,
                    const pt_optimizer_shard *shard)
{
    for (int i = 0; i < unit->n_tensors; i++) {
        const pt_tensor *tensor = &tensors[unit->first_tensor + i];
        pt_range part = pt_shard_overlap(shard->range, tensor);
        if (!part.count)
            continue;
        pt_update_op update = {
            .master = part_of(shard->master, shard, part),
            .weight = part_of(shard->weight, shard, part),
            .grad = part_of(shard->grad, shard, part),
            .m = part_of(shard->m, shard, part),
            .v = part_of(shard->v, shard, part),
            .state = state,
            .rule = config->optimizer,
            .beta1 = config->optimizer == PT_SGD ? config->sgd_momentum : config->adam_beta1,
            .beta2 = config->adam_beta2,
            .epsilon = (float)config->adam_eps,
            .decay_mult = tensor->decay_mult,
            .decoupled_decay = config->decoupled_weight_decay,
        };
        pt_launch(stream, &(pt_op){PT_OP_UPDATE, .update = update});
    }
}
