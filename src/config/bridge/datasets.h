/* The objects within Bridge's dataset section, turned into what ptrain-tokenize is asked. Each
 * function reports what it cannot honour. */
#pragma once

#include <jansson.h>

#include "config/row_files.h"
#include "config/settings.h"

/* What was written at and below `key`, without the nulls; or NULL. The caller owns it. */
json_t *pt_datasets_object(pt_settings *s, const char *key);

/* Adds dataset.preprocessing and dataset.dataset_kwargs to a request. */
void pt_datasets_add_options(pt_settings *s, json_t *request);

/* Adds offline packing to a request, or replaces `files` with packs that Bridge has made. */
void pt_datasets_add_packing(pt_settings *s, json_t *request, pt_row_files files[PT_SPLIT_COUNT]);

/* Finds the files of dataset.hf_dataset or dataset.source, and of their held-out companions. */
void pt_datasets_find_files(pt_settings *s, pt_row_files files[PT_SPLIT_COUNT]);

/* Reports a finding at the first leaf that lies within `key`. */
void pt_datasets_report(pt_settings *s, const char *rule, const char *key, const char *message,
                        const char *fix);
