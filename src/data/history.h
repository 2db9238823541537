/* What a run has trained on: its sources, their positions whenever the blend changed, and its batch
 * sizes. The samples of every update follow from it, without reading a file. */
#pragma once

#include "config/config.h"
#include "data/examples/epochs.h"
#include "data/fingerprint.h"

/* A source with its splits, sequence length and shuffle. If any of those changes, the history gets
 * a new entry. */
typedef struct {
    const char *path; /* Where it was last seen; NULL for mock data. */
    pt_fingerprint content;
    int64_t bounds[PT_SPLIT_COUNT + 1]; /* Split s is tokens [bounds[s], bounds[s + 1]). */
    int64_t seq_length, seed;
    int64_t stream; /* This gives sources of equal size different orders. */
    bool shuffle;
} pt_source_cut;

typedef struct {
    int64_t source;
    int64_t weight; /* In a blend by size, it is the samples in the source's epoch. */
    /* The samples that the source had given before this blend, over all epochs. */
    int64_t position;
} pt_blend_term;

typedef struct {
    int64_t first_sample; /* The run's number of this blend's first sample. */
    bool is_by_size;
    pt_blend_term *terms;
    int count;

    /* pt_blend_phase_weigh() derives these, in the form that pt_interleave_at() takes. A blend by
     * size first takes what is left of each source's epoch, so that all begin the next together. */
    int64_t *leftover_sums, *sums;
} pt_blend_phase;

/* From `iteration` updates and `consumed_samples` on, each update took `size` samples. */
typedef struct {
    int64_t iteration, consumed_samples, size;
} pt_batch_phase;

/* Blends and batches are in the order of time. The first batch starts at update 0, unless the run
 * began in a version that kept no history. */
typedef struct {
    pt_source_cut *sources;
    pt_blend_phase *blends;
    pt_batch_phase *batches;
    pt_epoch_phase *epochs; /* A run on examples has these, and no sources or blends. */
    int n_sources, n_blends, n_batches, n_epoch_phases;
    int64_t pad_id; /* The tokenizer's pad token, kept in case its files go; or -1. */
} pt_data_history;

/* The samples in one epoch of a split. */
int64_t pt_source_cut_samples(const pt_source_cut *source, pt_split split);

void pt_blend_phase_weigh(pt_blend_phase *blend, pt_arena *arena);

/* How many samples the source of a blend's term has given before the run's sample `number`. */
int64_t pt_blend_phase_position(const pt_blend_phase *blend, int term, int64_t number);

typedef struct {
    int64_t source, epoch, first_token;
} pt_sample_choice;

/* Locates the sample at a position of one source's split, which counts on through its epochs. */
pt_sample_choice pt_source_cut_sample(const pt_source_cut *sources, int64_t index, pt_split split,
                                      int64_t position);

/* Locates the run's training sample `number`. */
pt_sample_choice pt_data_history_sample(const pt_data_history *history, int64_t number);

/* Locates sample `number` of a split. The blend's terms are indexes into `sources`. */
pt_sample_choice pt_blend_phase_sample(const pt_blend_phase *blend, const pt_source_cut *sources,
                                       pt_split split, int64_t number);

/* The phase of a run on examples in which its sample `number` lies. */
const pt_epoch_phase *pt_data_history_phase(const pt_data_history *history, int64_t number);

/* Replaces the batches after `reached` with those that the configuration gives. */
void pt_data_history_plan_batches(pt_data_history *history, pt_arena *arena,
                                  const pt_config *config, pt_batch_phase reached);

/* Finds the batch of an update, which counts from 1. Returns false if the history starts later. */
bool pt_data_history_batch(pt_batch_phase *out, const pt_data_history *history, int64_t update);

/* These write and read a history as a checkpoint's JSON, which docs/formats.md describes. */
const char *pt_data_history_write(pt_arena *arena, const pt_data_history *history);
pt_status pt_data_history_read(pt_data_history *out, pt_arena *arena, const char *text,
                               pt_error *err);
