/* A rank's communicators, and the collective that follows from a change of placement. */
#pragma once

#include "comm/comm.h"
#include "layout/mesh.h"

/* By set of axes; NULL where the group is the rank alone. */
typedef struct {
    pt_group *over[PT_AXIS_SETS];
} pt_groups;

/* Collective over the world. The job owns the groups. */
pt_status pt_groups_open(pt_groups *groups, pt_comm *comm, const pt_mesh *mesh, pt_error *err);

/* Queues the move from one row to another, either of which may lie inside the other. A longer `to`
 * gathers the ranks' shards. Otherwise `from` is a partial sum, and `to` gets the rank's shard of
 * the total, or all of it. Collective over the group. */
void pt_groups_redistribute(const pt_groups *groups, pt_axes axes, pt_stream *stream, pt_matrix to,
                            pt_matrix from, const char *subject);
