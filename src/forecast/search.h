/* Finds the quickest legal layouts that fit a device. Each keeps the global batch and the
 * mathematics, and has been loaded and planned from the very overrides that are returned. */
#pragma once

#include "config/load.h"
#include "forecast/forecast.h"

enum { PT_MOST_LAYOUTS = 8, PT_COST_MODEL_LINES = 5 };

/* In words, with its constants. */
extern const char *const pt_cost_model[PT_COST_MODEL_LINES];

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

/* Fails only if no layout could mend the configuration, which `findings` then explain unless `err`
 * does. The result lives in `arena`. */
pt_status pt_search_layouts(pt_search *out, pt_arena *arena, const pt_config_request *request,
                            int64_t memory_bytes, pt_error *err);

/* The request, with a layout's overrides after its own. */
const pt_config *pt_layout_load(pt_arena *arena, const pt_config_request *request,
                                const pt_layout *layout, pt_findings *findings);
