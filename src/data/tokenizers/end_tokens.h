/* Checks that dataset.eod_id marks a source's documents, since masks and resets depend on it. */
#pragma once

#include "data/source.h"

/* Reads only a sample of the source. The dataset's `n_sources` share one budget of reads. */
pt_status pt_end_tokens_check(const pt_source *source, int n_sources, int64_t pad_id,
                              pt_error *err);
