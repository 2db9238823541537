/* The keys that size the mesh, and the search for sizes that work. */
#pragma once

#include <math.h>

#include "config/settings.h"

#define TP_KEY "model.tensor_model_parallel_size"
#define CP_KEY "model.context_parallel_size"
#define PP_KEY "model.pipeline_model_parallel_size"
#define VPP_KEY "model.virtual_pipeline_model_parallel_size"
#define EP_KEY "model.expert_model_parallel_size"
#define ETP_KEY "model.expert_tensor_parallel_size"
#define GROUP_KEY "model.microbatch_group_size_per_vp_stage"
#define INSTANCES_KEY "ddp.num_distributed_optimizer_instances"
#define MESH_KEYS TP_KEY " " CP_KEY " " PP_KEY

enum { PT_MAX_WORLD = 1 << 24 };

/* Sizes are doubles until the rules have passed them, so that no product overflows. */
static inline bool pt_divides(double divisor, double count)
{
    return fmod(count, divisor) == 0;
}

static inline double pt_default_etp(double tp, double ep)
{
    return ep > 1 ? 1 : tp;
}

double pt_smallest_world(pt_settings *s);

/* A sentence or two: the least change of keys that passes pt_mesh_rules on this world, and the
 * nearest worlds on which the keys pass as they are. */
const char *pt_nearest_sizes(pt_settings *s);
