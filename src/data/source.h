/* A source of data, whatever its format, as one run of tokens. */
#pragma once

#include "base/arena.h"
#include "base/file.h"
#include "config/config.h"

typedef struct pt_source pt_source;

/* Reads tokens [first, first + count), which the caller keeps inside the source. */
typedef pt_status pt_source_reader(const pt_source *source, int64_t first, int64_t count,
                                   int32_t *tokens, pt_error *err);

struct pt_source {
    const pt_config *config;
    const char *path;   /* NULL for mock data. */
    const char *format; /* For the summary. */
    int64_t n_tokens;
    int64_t n_documents; /* 0 where the format does not say. */
    int64_t n_sequences; /* 0 where splits may fall at any token. */
    pt_source_reader *read;

    /* Text: one a document. */
    struct pt_text_file *files;

    /* Token files. */
    pt_mapping tokens, index;
    int64_t header_bytes;
    const struct pt_token_type *type;
};

/* Recognises the format of `path`; NULL is mock data. The source borrows `path` and `config` and
 * lives in `arena`. Close it even after a failure. */
pt_status pt_source_open(pt_source *source, pt_arena *arena, const pt_config *config,
                         const char *path, pt_error *err);
void pt_source_close(pt_source *source);

/* For readers: refuses a token that the model has no row for. */
pt_status pt_source_refuse_token(const pt_source *source, const char *path, int64_t offset_bytes,
                                 int64_t token, pt_error *err);

/* The formats. Each fills in a source that has its `config` and `path`. */

void pt_mock_open(pt_source *source);

/* A file or a folder. */
pt_status pt_text_files_open(pt_source *source, pt_arena *arena, pt_error *err);

bool pt_token_files_is_index(const pt_file_head *head);
pt_status pt_token_files_open_indexed(pt_source *source, const char *bin_path, const char *idx_path,
                                      pt_error *err);

/* The first token of a sequence, from 0 to n_sequences inclusive. */
pt_status pt_token_files_find_sequence(const pt_source *source, int64_t sequence, int64_t *token,
                                       pt_error *err);

bool pt_token_files_is_shard(const pt_file_head *head);
pt_status pt_token_files_open_shard(pt_source *source, pt_error *err);
