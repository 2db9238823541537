/* Which elements of a unit each rank holds. */
#pragma once

#include "layout/tensor.h"

/* Of the axes over which a gradient is summed, those over which each thing is sharded. Along the
 * others, weights and optimizer state are replicated and gradients are partial sums. An axis of one
 * rank is in none. */
typedef struct {
    pt_axes data, weights, gradients, optimizer;
} pt_placement;

pt_placement pt_placement_of(const pt_tensor *tensor, const pt_ddp_config *ddp,
                             const pt_mesh *mesh);

/* Tensors and shards start at multiples of this many elements, which suits any vector width. */
enum { PT_UNIT_ALIGNMENT = 64 };

/* Where a rank's part of a tensor lies. Zeros pad a part that is smaller than others. */
typedef struct {
    const pt_tensor *tensor;
    int unit;
    int64_t offset;
    int64_t first_amax; /* Among those of a packed unit. */
} pt_slot;

/* Elements of a unit that have the same copies. */
typedef struct {
    pt_range range;
    pt_axes copies;
} pt_stretch;

/* The parts of some tensors in one flat buffer, which is gathered and reduced as a whole. */
typedef struct {
    const char *name;
    pt_placement placement;
    pt_precision precision;
    pt_tensor_role role; /* All its tensors have this role. */
    bool is_packed;      /* Its weights are stored as FP8 or FP4 codes. */
    const pt_slot **slots;
    pt_stretch *stretches;
    int n_slots, n_stretches;
    int64_t count; /* With zeros between and after, so that it splits evenly over every axis. */
    int64_t n_amaxes;
} pt_unit;

/* Whether a stretch's gradient is gathered along the axis and summed in rank order, instead of
 * being all-reduced. Each data-parallel replica sums the same terms in a group of its own, and
 * where NCCL chose different orders they would drift apart. Two terms have one sum in any order. */
static inline bool pt_unit_gathers_copies(const pt_unit *unit, const pt_mesh *mesh, pt_axis axis)
{
    return mesh->size[axis] > 2 && (unit->placement.data & ~unit->placement.optimizer);
}

/* A rank's share of `whole`. An inner axis splits first, so an outer one splits an inner shard. */
pt_range pt_shard_of(const pt_mesh *mesh, int rank, pt_range whole, pt_axes sharded);

/* What a shard of a unit holds of one tensor, in the unit's elements. May be empty. */
pt_range pt_shard_overlap(const pt_mesh *mesh, int rank, pt_range shard, const pt_slot *slot);
