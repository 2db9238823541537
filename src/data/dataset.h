/* The samples of each split, in an order that depends on the configuration alone. */
#pragma once

#include "base/error.h"
#include "config/config.h"

typedef struct pt_dataset pt_dataset;

/* Refuses a source that is missing or damaged, and a split that the run would use but that holds
 * no whole sample. `config` outlives the dataset, which any number of threads may read at once. */
pt_status pt_dataset_open(pt_dataset **out, const pt_config *config, pt_error *err);
void pt_dataset_close(pt_dataset *dataset);

/* Samples in one epoch; 0 for a split that dataset.split leaves empty. */
int64_t pt_dataset_samples(const pt_dataset *dataset, pt_split split);

/* For the start-up summary: "text, 1,115,394 tokens in 1 document". */
const char *pt_dataset_description(const pt_dataset *dataset);

/* Writes the seq_length + 1 tokens of the split's sample `number`, which counts on through the
 * epochs. A token beyond the vocabulary is an error that says where it stands. */
pt_status pt_dataset_read(const pt_dataset *dataset, pt_split split, int64_t number,
                          int32_t *tokens, pt_error *err);
