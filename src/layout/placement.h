/* Which elements of a unit each rank holds. */
#pragma once

#include "layout/mesh.h"
#include "layout/tensor.h"

/* Tensors and shards start at multiples of this many elements, which suits any vector width. */
enum { PT_UNIT_ALIGNMENT = 64 };

/* Consecutive tensors in one flat buffer, which is gathered and reduced as a whole. */
typedef struct {
    const char *name;
    int first_tensor, n_tensors;
    int64_t count; /* With zeros between and after, so that it splits evenly over every axis. */
} pt_unit;

/* The axes over which each is sharded. Along the other axes, weights and optimizer state are
 * replicated and gradients are partial sums. An axis of one rank is in none. */
typedef struct {
    pt_axes weights, gradients, optimizer;
} pt_placement;

pt_placement pt_placement_of(const pt_ddp_config *ddp, const pt_mesh *mesh);

typedef struct {
    int64_t first, count;
} pt_range;

/* A rank's share of `whole`. The inner axis splits first, so the outer one splits an inner shard.
 */
pt_range pt_shard_of(const pt_mesh *mesh, int rank, pt_range whole, pt_axes sharded);

/* The part of a tensor that lies in a shard of its unit, in the unit's elements. May be empty. */
pt_range pt_shard_overlap(pt_range shard, const pt_tensor *tensor);
