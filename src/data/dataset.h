/* The samples of each split. Their order depends on the configuration, and for training on the
 * history of the run that is resumed. */
#pragma once

#include <jansson.h>

#include "config/request.h"
#include "data/examples/examples.h"
#include "data/held_out.h"
#include "data/sample.h"
#include "data/tokenizers/corpus_tokenizers.h"

typedef struct pt_dataset pt_dataset;

/* Opens the dataset as a new run reads it. Refuses a source that is missing or damaged, a split
 * that the run would use but that holds no whole sample, held-out data that is also trained on, and
 * tokens that do not mean what the configuration takes them for. Rows must have been counted
 * (examples/cache.h). `config` outlives the dataset,
 * which any number of threads may read at once. */
pt_status pt_dataset_open(pt_dataset **out, const pt_config *config, pt_error *err);
void pt_dataset_close(pt_dataset *dataset);

/* Finds the history that a new run with `config` would start with. It lives in `arena`. The meaning
 * of the tokens is not checked. */
pt_status pt_dataset_survey(pt_data_history *out, pt_arena *arena, const pt_config *config,
                            pt_error *err);

/* The count_examples of a pt_config_request. For a stream it counts one epoch of every source that
 * is trained on. */
pt_status pt_dataset_count(pt_counted_examples *out, pt_arena *arena, const pt_config *config,
                           pt_error *err);

/* The next three functions give views of a dataset, which live in `arena`, borrow its files and are
 * not closed. This view continues from a checkpoint that has come as far as `reached`. `*harm` says
 * how samples would repeat, or move between training and the held-out data; or is NULL. */
pt_dataset *pt_dataset_continued(pt_arena *arena, const pt_dataset *dataset,
                                 const pt_data_history *past, pt_batch_phase reached,
                                 const char **harm);

/* This view suits a model that was trained with that pad token; -1 changes nothing. */
pt_dataset *pt_dataset_with_pad(pt_arena *arena, const pt_dataset *dataset, int64_t pad_id);

/* This view can read only the training samples of one batch of `past`. Fails if their files are
 * gone. */
pt_status pt_dataset_recalled(const pt_dataset **out, pt_arena *arena, const pt_dataset *dataset,
                              const pt_data_history *past, pt_batch_phase batch, pt_error *err);

/* The history holds for any later sample, so every checkpoint of a process saves the same one. */
const pt_data_history *pt_dataset_history(const pt_dataset *dataset);

const pt_corpus_tokenizers *pt_dataset_tokenizers(const pt_dataset *dataset);

/* The examples.json of prepared examples; NULL for any other data. */
const json_t *pt_dataset_examples_record(const pt_dataset *dataset);

/* Returns the pad token, which is never a target; or -1. */
int64_t pt_dataset_pad_id(const pt_dataset *dataset);

/* Counts a split's samples in one epoch of each source; 0 for a split that is left empty. */
int64_t pt_dataset_samples(const pt_dataset *dataset, pt_split split);

/* Counts the tokens in all the sources, whatever their splits. */
int64_t pt_dataset_tokens(const pt_dataset *dataset);

/* A hash of the sources' contents and splits, and of the pad token. */
uint64_t pt_dataset_fingerprint(const pt_dataset *dataset);

/* The first of the sources' warnings; or NULL. */
const char *pt_dataset_warning(const pt_dataset *dataset, pt_arena *arena);

/* Line `index` of the start-up summary, which has one for each source and one for a pad token; NULL
 * after the last. The epochs are those of a run that takes `n_trained` samples in all. */
const char *pt_dataset_describe(const pt_dataset *dataset, pt_arena *arena, int index,
                                int64_t n_trained);

/* Writes the seq_length + 1 tokens of the split's sample `number`, which counts on through the
 * epochs. A token beyond the vocabulary is an error that says where it stands. */
pt_status pt_dataset_read(const pt_dataset *dataset, pt_split split, int64_t number,
                          int32_t *tokens, pt_error *err);

/* The order in which an evaluation takes a split's samples. It is empty for examples. */
const pt_held_out *pt_dataset_held_out(const pt_dataset *dataset, pt_split split);

/* Reads a sample with its targets and document boundaries. Training's is the same as above, and an
 * evaluation's follows pt_dataset_held_out(). */
pt_status pt_dataset_sample(const pt_dataset *dataset, pt_split split, int64_t number,
                            pt_sample *out, pt_error *err);

/* With dataset.has_examples, this replaces the two functions above. Training's numbers count on
 * through the epochs. A held-out split is taken once, in order, and then gives filler. */
pt_example pt_dataset_example(const pt_dataset *dataset, pt_split split, int64_t number);
pt_example pt_dataset_example_at(const pt_dataset *dataset, pt_split split, int64_t row);

/* The batches in an evaluation of a split. Examples are never taken twice. */
int64_t pt_dataset_eval_iters(const pt_dataset *dataset, pt_split split);

/* The updates that a run has left once it has come so far. Its batch size may have changed. */
int64_t pt_dataset_updates_left(const pt_dataset *dataset, int64_t iteration,
                                int64_t consumed_samples);

/* Where a sample's first token lies. All count from 0. */
typedef struct {
    const char *source, *file; /* The dataset's; NULL for mock data. */
    int64_t epoch;             /* The epoch of that source. */
    int64_t token, byte;       /* The token's index and byte offset in its file. */
    int64_t document;          /* Within a pair, or the file's number in a text; else -1. */
    int64_t n_tokens;          /* The sample's length at the time when it was read. */
    bool is_text;
} pt_sample_place;

pt_status pt_dataset_locate(const pt_dataset *dataset, pt_split split, int64_t number,
                            pt_sample_place *out, pt_error *err);
