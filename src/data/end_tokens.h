/* Masks and resets find documents by dataset.eod_id, so this checks that it marks a source's. */
#pragma once

#include "data/source.h"

/* It reads a sample of the source, whose size the `n_sources` of a dataset share. */
pt_status pt_end_tokens_check(const pt_source *source, int n_sources, int64_t pad_id,
                              pt_error *err);
