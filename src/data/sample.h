/* One sequence as the model reads it. The dataset decides what is a target and where documents
 * start, so nothing after it looks at a token's value. */
#pragma once

#include "base/arena.h"
#include "config/config.h"

/* Each array has an element for each of the `length` positions. */
typedef struct {
    int64_t length;
    int32_t *tokens;
    int32_t *targets;         /* The token to predict, or PT_MASKED_LABEL where there is no loss. */
    int32_t *document_starts; /* The position at which this position's document starts. */
    int64_t n_targets;        /* The number of targets that are not masked. */
} pt_sample;

/* Returns a sample to read into, which lives in `arena`. Its `tokens` has room for one more. */
pt_sample pt_sample_new(pt_arena *arena, int64_t length);

/* Fills in the rest of a sample whose `tokens` holds length + 1 tokens of a stream of documents.
 * Each token's target is the next one, unless that is `pad_id`. */
void pt_sample_from_stream(pt_sample *sample, const pt_dataset_config *dataset, int64_t pad_id);

/* Takes all of a sample's targets away. */
void pt_sample_mask(pt_sample *sample);
