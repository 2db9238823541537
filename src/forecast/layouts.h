/* What the search finds: layouts, each spelt as overrides of the configuration. */
#pragma once

#include "config/load.h"

enum { PT_MOST_LAYOUTS = 8 };

typedef struct {
    const char **overrides; /* To follow those of the request. */
    int n_overrides;
    double seconds; /* Of an update, by the cost model. */
    int64_t device_bytes;
} pt_layout;

typedef struct {
    pt_layout layouts[PT_MOST_LAYOUTS]; /* The best of each mesh, quickest first. */
    int n_layouts;
    pt_layout
        nearest; /* Of those that were planned and did not fit. It has no overrides if none. */

    const char *kept[3]; /* Sentences on what had to stay as it was written. */
    int n_kept, n_meshes;
    bool stopped_early;

    pt_findings findings; /* Of the first layout that the rules refused. */
} pt_search;

/* The request, with a layout's overrides after its own. */
const pt_config *pt_layout_load(pt_arena *arena, const pt_config_request *request,
                                const pt_layout *layout, pt_findings *findings);
