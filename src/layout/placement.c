#include "layout/placement.h"

static void place_along(pt_placement *placement, const pt_mesh *mesh, pt_axis axis,
                        pt_strategy strategy)
{
    pt_axes along = mesh->size[axis] > 1 ? PT_AXIS(axis) : 0;
    placement->data |= along;
    placement->optimizer |= strategy >= PT_OPTIM ? along : 0;
    placement->gradients |= strategy >= PT_OPTIM_GRADS ? along : 0;
    placement->weights |= strategy >= PT_OPTIM_GRADS_PARAMS ? along : 0;
}

/* Balancing compares all of a router's loads, so its bias is never sharded. */
pt_placement pt_placement_of(const pt_tensor *tensor, const pt_ddp_config *ddp, const pt_mesh *mesh)
{
    pt_placement placement = {0};
    bool is_replicated = tensor->is_fp32;
    place_along(&placement, mesh, tensor->n_experts ? PT_EXPERT_INNER : PT_INNER,
                is_replicated ? PT_NO_SHARD : ddp->inner);
    place_along(&placement, mesh, tensor->n_experts ? PT_EXPERT_OUTER : PT_OUTER,
                is_replicated ? PT_NO_SHARD : ddp->outer);
    /* With no update to divide, a rank keeps what it holds, and nothing is reduced. */
    if (tensor->role == PT_FROZEN) {
        placement.optimizer = placement.weights;
        placement.gradients = 0;
    }
    return placement;
}

pt_range pt_shard_of(const pt_mesh *mesh, int rank, pt_range whole, pt_axes sharded)
{
    pt_range shard = whole;
    for (pt_axis axis = 0; axis < PT_AXIS_COUNT; axis++) {
        if (sharded & PT_AXIS(axis)) {
            shard.count /= mesh->size[axis];
            shard.first += shard.count * pt_mesh_index(mesh, rank, axis);
        }
    }
    return shard;
}

pt_range pt_shard_overlap(const pt_mesh *mesh, int rank, pt_range shard, const pt_slot *slot)
{
    pt_part part = pt_tensor_part(slot->tensor, mesh, rank);
    return pt_range_overlap(shard, (pt_range){slot->offset, part.rows * part.cols});
}
