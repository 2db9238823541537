/* The tokenizers that made a dataset's pairs, as ptrain-tokenize records them in PREFIX.meta.json,
 * and whether they are the model's. */
#pragma once

#include "config/config.h"
#include "data/tokenizers/tokenizer.h"

typedef struct pt_source pt_source;

/* One tokenizer, shared by all the .bin/.idx pairs that it made. */
typedef struct {
    const char *path; /* The PREFIX.meta.json of one of those pairs. */
    const char *digest;
    int64_t eod_id, pad_id;
    int64_t *used_ids; /* The added tokens that occur in those pairs. */
    int n_used;
} pt_corpus_tokenizer;

typedef struct {
    const pt_config *config;
    pt_corpus_tokenizer *items;
    int count;
    const char *text_path; /* A source whose tokens are bytes; or NULL. */
    bool has_tokens;       /* Some source has token files, with or without a PREFIX.meta.json. */
} pt_corpus_tokenizers;

/* Collects the sources' tokenizers from the first line of each PREFIX.meta.json. */
pt_status pt_corpus_tokenizers_read(pt_corpus_tokenizers *out, pt_arena *arena,
                                    const pt_source *sources, int n_sources, pt_error *err);

/* Checks the tokenizers against those that the configuration names, or else against each other. It
 * also finds the pad token, which is -1 if there is none. */
pt_status pt_corpus_tokenizers_settle(const pt_corpus_tokenizers *all, int64_t *pad_id,
                                      pt_error *err);

/* Refuses a tokenizer that is not the model's, and text read as bytes, unless the configuration
 * allows it. */
pt_status pt_corpus_tokenizers_check(const pt_corpus_tokenizers *all, const pt_tokenizer *model,
                                     pt_error *err);

/* Reads the tokenizer's files out of its PREFIX.meta.json, into `arena`. */
pt_status pt_corpus_tokenizer_load(pt_tokenizer *out, pt_arena *arena,
                                   const pt_corpus_tokenizer *recorded, pt_error *err);
