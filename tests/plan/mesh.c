/* Groups against Megatron's, and shards against each other. */
#include <jansson.h>

#include "layout/placement.h"
#include "support/files.h"
#include "support/settings.h"

static int field(const json_t *object, const char *key)
{
    return (int)json_integer_value(json_object_get(object, key));
}

static int expect_groups(const pt_mesh *mesh, pt_axes axes, const json_t *groups)
{
    uint64_t seen = 0;
    size_t group, index;
    const json_t *ranks, *rank;
    json_array_foreach (groups, group, ranks) {
        cr_expect_eq(pt_mesh_size(mesh, axes), (int)json_array_size(ranks));
        int ours = pt_mesh_group(mesh, (int)json_integer_value(json_array_get(ranks, 0)), axes);
        cr_expect(ours < 64 && !(seen >> ours & 1));
        seen |= (uint64_t)1 << ours;
        json_array_foreach (ranks, index, rank) {
            cr_expect_eq(pt_mesh_group(mesh, (int)json_integer_value(rank), axes), ours);
            cr_expect_eq(pt_mesh_index(mesh, (int)json_integer_value(rank), axes), (int)index);
        }
    }
    return groups != NULL;
}

Test(mesh, data_groups_are_megatrons)
{
    json_t *oracle = json_load_file(ORACLES "/mesh.json", 0, NULL), *c;
    size_t i;
    int compared[PT_AXIS_SETS] = {0};
    json_array_foreach (json_object_get(oracle, "cases"), i, c) {
        if (field(c, "dp") != field(c, "world"))
            continue;
        pt_config config = {.world_size = field(c, "world"),
                            .ddp.num_distributed_optimizer_instances = field(c, "instances")};
        pt_mesh mesh = pt_mesh_of(&config);
        for (pt_axes axes = 1; axes < PT_AXIS_SETS; axes++)
            compared[axes] += expect_groups(
                &mesh, axes,
                json_object_get(json_object_get(c, "groups"), pt_mesh_group_name(axes)));
    }
    for (pt_axes axes = 1; axes < PT_AXIS_SETS; axes++)
        cr_expect_gt(compared[axes], 0);
    json_decref(oracle);
}

Test(mesh, the_outer_axis_splits_the_inner_shard)
{
    pt_mesh mesh = {{[PT_INNER] = 3, [PT_OUTER] = 2}};
    const int64_t firsts[] = {0, 20, 40, 10, 30, 50};
    for (int rank = 0; rank < 6; rank++) {
        pt_range shard = pt_shard_of(&mesh, rank, (pt_range){0, 60}, PT_DATA_AXES);
        cr_expect(shard.first == firsts[rank] && shard.count == 10, "rank %d", rank);
    }
}
