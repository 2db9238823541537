/* Opens and reads datasets from a configuration filled in by hand. */
#pragma once

#include "data/dataset.h"
#include "support/files.h"

/* A configuration with all data for training, unshuffled, and a vocabulary of 256. NULL is mock
 * data. */
pt_config *config_for(const char *path, int64_t seq_length);
void set_split(pt_config *config, double train, double valid, double test);

pt_dataset *open_dataset(const pt_config *config);

/* Opens a dataset that is closed when the test ends. */
pt_dataset *lasting_dataset(const pt_config *config);
const int32_t *read_sample(const pt_dataset *dataset, const pt_config *config, pt_split split,
                           int64_t number);

/* The first tokens of `count` samples, from sample `first`. */
const char *order_of(const pt_config *config, pt_split split, int64_t first, int count);

/* The message with which opening, or else reading one epoch of training, is refused. */
const char *refusal(const pt_config *config);

/* The dataset's warning, or an empty text. */
const char *warning_of(const pt_config *config);

/* Expects the unshuffled samples of `split` to be exactly those that `tokens` makes. */
void expect_split(const pt_config *config, pt_split split, const int64_t *tokens, int64_t count);

/* Writes into a file that exists, beyond its end if need be. */
void patch_file(const char *path, int64_t offset_bytes, const void *bytes, size_t count);
