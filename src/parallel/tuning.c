#include "parallel/tuning.h"

#include "layout/mesh.h"

static const pt_group_options *named(const pt_config *config, const char *name)
{
    for (int i = 0; i < config->cluster.n_groups; i++)
        if (strcmp(config->cluster.groups[i].name, name) == 0)
            return &config->cluster.groups[i];
    return NULL;
}

static int first_set(int number, int otherwise)
{
    return number < 0 ? otherwise : number;
}

/* Where several of Megatron's groups are this one, the first to set an option decides it. Megatron
 * reduces between instances with the options of inter_ep_dp. */
static pt_group_options options_of(const pt_config *config, pt_axes axes)
{
    static const char *const inner[] = {"intra_dp_cp", NULL},
                             *const outer[] = {"inter_ep_dp", NULL},
                             *const all[] = {"dp_cp", "dp", NULL},
                             *const only_instance[] = {"dp_cp", "intra_dp_cp", "dp", NULL};
    const char *const *names = axes == PT_DATA_AXES        ? all
                               : axes == PT_AXIS(PT_OUTER) ? outer
                               : config->ddp.num_distributed_optimizer_instances > 1
                                   ? inner
                                   : only_instance;
    pt_group_options out = {pt_mesh_group_name(axes), -1, -1, .cga_cluster_size = -1};
    for (; *names; names++) {
        const pt_group_options *given = named(config, *names);
        if (!given)
            continue;
        if (out.min_ctas < 0 && out.max_ctas < 0) { /* As a pair, which must not cross. */
            out.min_ctas = given->min_ctas;
            out.max_ctas = given->max_ctas;
        }
        out.cga_cluster_size = first_set(out.cga_cluster_size, given->cga_cluster_size);
        out.net_name = out.net_name ? out.net_name : given->net_name;
        out.is_high_priority_stream |= given->is_high_priority_stream;
    }
    return out;
}

void pt_tuning_apply(pt_nccl_setup *setup, pt_arena *arena, const pt_config *config)
{
    pt_axes in_switch =
        PT_AXIS(config->dist.sharp_enabled_group == PT_SHARP_DP_REPLICA ? PT_OUTER : PT_INNER);
    pt_nccl_options *all = NULL;
    setup->n_options = 0;
    for (pt_axes axes = 1; axes < PT_AXIS_SETS; axes++) {
        pt_group_options given = options_of(config, axes);
        *PT_PUSH(arena, all, setup->n_options) =
            (pt_nccl_options){given.name,     given.min_ctas,
                              given.max_ctas, given.cga_cluster_size,
                              given.net_name, .sharp = config->dist.use_sharp && axes == in_switch};
    }
    setup->options = all;
}

bool pt_tuning_is_urgent(const pt_config *config)
{
    pt_mesh mesh = pt_mesh_of(config);
    for (pt_axes axes = 1; axes < PT_AXIS_SETS; axes++)
        if (pt_mesh_size(&mesh, axes) > 1 && options_of(config, axes).is_high_priority_stream)
            return true;
    return false;
}
