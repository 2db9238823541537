/* The search for sizes of the mesh that work. */
#pragma once

#include <math.h>

#include "config/mesh_keys.h"
#include "config/settings.h"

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

/* Returns a sentence or two with the least change of keys that passes pt_mesh_rules on this world,
 * and the nearest worlds on which the keys pass as they are. */
const char *pt_nearest_sizes(pt_settings *s);
