#include "layout/mesh.h"

pt_mesh pt_mesh_of(const pt_config *config)
{
    int instances = (int)config->ddp.num_distributed_optimizer_instances;
    return (pt_mesh){{[PT_INNER] = config->world_size / instances, [PT_OUTER] = instances}};
}

int pt_mesh_size(const pt_mesh *mesh, pt_axes axes)
{
    int size = 1;
    for (pt_axis axis = 0; axis < PT_AXIS_COUNT; axis++)
        if (axes & PT_AXIS(axis))
            size *= mesh->size[axis];
    return size;
}

int pt_mesh_index(const pt_mesh *mesh, int rank, pt_axes axes)
{
    int index = 0, stride = 1;
    for (pt_axis axis = 0; axis < PT_AXIS_COUNT; axis++) {
        if (axes & PT_AXIS(axis)) {
            index += rank % mesh->size[axis] * stride;
            stride *= mesh->size[axis];
        }
        rank /= mesh->size[axis];
    }
    return index;
}

int pt_mesh_group(const pt_mesh *mesh, int rank, pt_axes axes)
{
    return pt_mesh_index(mesh, rank, ~axes);
}

const char *pt_mesh_group_name(pt_axes axes)
{
    static const char *const names[PT_AXIS_SETS] = {
        [PT_AXIS(PT_INNER)] = "intra_dp_cp",
        [PT_AXIS(PT_OUTER)] = "inter_instance",
        [PT_DATA_AXES] = "dp_cp",
    };
    return names[axes];
}
