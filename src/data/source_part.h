/* One of the files that make up a source of data. */
#pragma once

#include "base/file.h"

typedef enum { PT_TEXT_PART, PT_SHARD_PART, PT_PAIR_PART } pt_source_format;

typedef struct {
    int bytes;
    bool is_signed;
} pt_token_type;

/* One file of tokens. */
typedef struct {
    pt_file file; /* It is closed between reads if its descriptor is -1. */
    pt_source_format format;
    pt_token_type type;
    int64_t header_bytes, first_token, n_tokens;
    int64_t n_documents; /* It is 0 where the format does not say. */

    const char *oddity; /* In a text, what an editor may have added unasked; or NULL. */

    /* The rest describes a Megatron pair's index. */
    const char *index_path;
    int64_t index_bytes, n_sequences;
    int64_t n_bounds; /* The entries in its list of documents' first sequences. */
} pt_source_part;
