/* Finds the files of a source that a run read earlier, wherever they now lie. */
#pragma once

#include "data/history.h"
#include "data/source.h"

/* Copies a configuration, and relaxes the copy so that it opens any source that a run could have
 * read. */
const pt_config *pt_recall_config(pt_arena *arena, const pt_config *config);

/* Looks for the files of `past` at its old path, and among the `count` sources that are open. A
 * file may have been renamed, or have grown. The result lives in `arena`, and is not closed. */
pt_status pt_recall_source(const pt_source **out, pt_arena *arena, const pt_source_cut *past,
                           const pt_source *open, int count, pt_error *err);
