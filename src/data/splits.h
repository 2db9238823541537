/* Cuts sources into training, validation and test, and weighs each split's blend. */
#pragma once

#include "config/blend.h"
#include "data/history.h"
#include "data/source.h"

extern const char *const pt_split_names[PT_SPLIT_COUNT];

/* Finds a source's split boundaries. Under dataset.blend_per_split all of it goes to the split
 * `own`. `stream` is its place in the blend. */
pt_status pt_splits_cut(pt_source_cut *out, const pt_source *source, pt_split own, int stream,
                        pt_error *err);

/* The sources that a blend lists, from the dataset's source `first` on. */
typedef struct {
    pt_blend blend;
    int first;
} pt_split_list;

/* Makes a split's blend, and refuses a split that the run would use but that holds no whole
 * sample. */
pt_status pt_splits_weigh(pt_blend_phase *out, pt_arena *arena, pt_split_list list, pt_split split,
                          const pt_source *sources, const pt_source_cut *cuts, pt_error *err);

/* Refuses sources of which one would train on what another holds out. */
pt_status pt_splits_check_apart(const pt_source *sources, const pt_source_cut *cuts, int count,
                                pt_error *err);
