/* A rank's communicators, and the collective that follows from a change of placement. */
#pragma once

#include "comm/comm.h"
#include "layout/mesh.h"

/* What a rank sends along each axis. */
typedef struct {
    double bytes[PT_AXIS_COUNT];
    int n_collectives[PT_AXIS_COUNT];
} pt_tally;

typedef struct {
    const pt_mesh *mesh;
    int rank;
    pt_tally *tally; /* Unless NULL, a rehearsal counts here what it would send under even loads. */
    bool is_dry_run; /* Nothing is moved, so none of these is needed. */
    pt_group *along[PT_AXIS_COUNT], *world; /* NULL where the group is the rank alone. */
} pt_groups;

/* Collective over the world. The job owns the groups, and `mesh` outlives them. */
pt_status pt_groups_open(pt_groups *groups, pt_comm *comm, const pt_mesh *mesh, pt_error *err);

static inline int pt_groups_index(const pt_groups *groups, pt_axis axis)
{
    return pt_mesh_index(groups->mesh, groups->rank, axis);
}

/* Whether this rank has the index 0 along each of the axes. */
static inline bool pt_groups_is_first(const pt_groups *groups, pt_axes axes)
{
    return pt_mesh_group(groups->mesh, groups->rank, axes) ==
           pt_mesh_group(groups->mesh, groups->rank, 0);
}

/* Queues the move from one dense matrix to another, either of which may lie inside the other. A
 * larger `to` gathers the ranks' shards. Otherwise `from` is a partial sum, and `to` gets the
 * rank's shard of the total, or all of it. Collective over the group. */
void pt_groups_redistribute(const pt_groups *groups, pt_axis axis, pt_stream *stream, pt_matrix to,
                            pt_matrix from, const char *subject);

/* What each of `size` ranks sends in such a move, round a ring. */
double pt_redistribution_bytes(int size, double to_bytes, double from_bytes);

/* An all-to-all of equal pieces of `from`; or of `shares`, as in a pt_collective, which then counts
 * its rows. A rehearsal takes the smaller matrix to be what even loads would move. */
void pt_groups_all_to_all(const pt_groups *groups, pt_axis axis, pt_stream *stream, pt_matrix to,
                          pt_matrix from, const int64_t *shares, const char *subject);

/* In place, over one of the groups. `values` is a row of fp32. */
void pt_groups_keep_largest(pt_group *group, pt_stream *stream, pt_matrix values,
                            const char *subject);

/* Sums in place over every rank. */
void pt_groups_sum_over_world(const pt_groups *groups, pt_stream *stream, pt_matrix values,
                              const char *subject);
