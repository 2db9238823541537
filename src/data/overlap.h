/* Finds tokens that two sets of sources have in common, by the fingerprints of their files. */
#pragma once

#include "data/history.h"

/* The training splits, or the held-out splits, of some sources. */
typedef struct {
    const pt_source_cut **sources;
    int count;
    bool is_held_out;
} pt_overlap_side;

typedef struct {
    const pt_source_cut *a, *b; /* The two sources that overlap, or NULL. */
    int64_t file;               /* A file of `b` that holds shared tokens. */
} pt_overlap;

/* Finds the first overlap. A source's own splits never overlap, even if it holds a file twice. With
 * `by_start`, a file that has grown or shrunk counts as the same. */
pt_overlap pt_overlap_find(pt_overlap_side a, pt_overlap_side b, bool by_start);
