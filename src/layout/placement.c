#include "layout/placement.h"

#include "base/count.h"

pt_placement pt_placement_of(const pt_ddp_config *ddp, const pt_mesh *mesh)
{
    const pt_strategy strategies[] = {[PT_INNER] = ddp->inner, [PT_OUTER] = ddp->outer};
    pt_placement placement = {0};
    for (pt_axis axis = 0; axis < PT_AXIS_COUNT; axis++) {
        pt_strategy strategy = mesh->size[axis] > 1 ? strategies[axis] : PT_NO_SHARD;
        if (strategy >= PT_OPTIM)
            placement.optimizer |= PT_AXIS(axis);
        if (strategy >= PT_OPTIM_GRADS)
            placement.gradients |= PT_AXIS(axis);
        if (strategy >= PT_OPTIM_GRADS_PARAMS)
            placement.weights |= PT_AXIS(axis);
    }
    return placement;
}

pt_range pt_shard_of(const pt_mesh *mesh, int rank, pt_range whole, pt_axes sharded)
{
    pt_range shard = whole;
    for (pt_axis axis = 0; axis < PT_AXIS_COUNT; axis++) {
        if (sharded & PT_AXIS(axis)) {
            shard.count /= mesh->size[axis];
            shard.first += shard.count * pt_mesh_index(mesh, rank, PT_AXIS(axis));
        }
    }
    return shard;
}

pt_range pt_shard_overlap(pt_range shard, const pt_tensor *tensor)
{
    int64_t first = pt_max(shard.first, tensor->offset);
    int64_t end = pt_min(shard.first + shard.count, tensor->offset + pt_tensor_count(tensor));
    return (pt_range){first, pt_max(end - first, 0)};
}
