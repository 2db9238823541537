#include "parallel/groups.h"

#include <assert.h>

#include "base/count.h"

pt_status pt_groups_open(pt_groups *groups, pt_comm *comm, const pt_mesh *mesh, pt_error *err)
{
    *groups = (pt_groups){0};
    for (pt_axes axes = 1; axes < PT_AXIS_SETS; axes++) {
        if (pt_mesh_size(mesh, axes) > 1)
            PT_TRY(comm->api->split(comm, pt_mesh_group_name(axes),
                                    pt_mesh_group(mesh, comm->rank, axes), &groups->over[axes],
                                    err));
    }
    return PT_OK;
}

void pt_groups_redistribute(const pt_groups *groups, pt_axes axes, pt_stream *stream, pt_matrix to,
                            pt_matrix from, const char *subject)
{
    assert(groups->over[axes] && to.dtype == from.dtype);
    pt_collective collective = {
        .kind = to.cols > from.cols   ? PT_ALL_GATHER
                : to.cols < from.cols ? PT_REDUCE_SCATTER
                                      : PT_ALL_REDUCE,
        .dtype = to.dtype,
        .count = pt_min(to.cols, from.cols),
        .send = from.data,
        .receive = to.data,
        .subject = subject,
    };
    pt_comm_post(groups->over[axes], stream, &collective);
}
