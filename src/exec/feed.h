/* Lays out a rank's share of a global batch for the device, with the weight of each target. */
#pragma once

#include "data/dataset.h"
#include "plan/plan.h"

/* One microbatch's part of a feed, on the host or on the device. pt_frame describes the arrays. */
typedef struct {
    int64_t *places, *target_places;
    int32_t *tokens, *labels, *positions, *document_starts, *examples, *target_rows, *target_labels;
    float *target_values, *router_shares, *weight;
} pt_feed_arrays;

/* At a `depth` of multi-token prediction, the tokens and labels are those of that many positions
 * later. Where that is past the end of a sequence or a document, they are 0 and masked. */
pt_feed_arrays pt_feed_arrays_of(const void *feed, const pt_feed_layout *layout, int microbatch,
                                 int depth);

/* Points a frame at its microbatch in the device's feed. */
void pt_feed_bind(pt_frame *frame, const void *feed, const pt_feed_layout *layout, int microbatch);

/* Zeroes all of the host's feed but its pt_feed_head. Every kernel can take such tokens. */
void pt_feed_clear(void *feed, const pt_feed_layout *layout);

/* Returns one of the two pieces of a sequence that belong to this context-parallel rank. */
pt_range pt_feed_piece(const pt_mesh *mesh, int rank, int64_t length, int half);

/* Returns the index, within a batch, of the first sample of one of this rank's microbatches. */
int64_t pt_feed_first_sample(const pt_mesh *mesh, int rank, const pt_action_list *list,
                             int microbatch);

/* Fills the host memory `feed` as pt_plan_feed() lays it out, except for its pt_feed_head. Each
 * sample is read into `sample` on the way. */
pt_status pt_feed_read(const pt_plan *plan, const pt_dataset *dataset, int rank,
                       const pt_action_list *list, pt_split split, int64_t first_sample,
                       pt_sample *sample, void *feed, pt_error *err);
