/* A source of data, whatever its format and however many files it has, as one run of tokens. */
#pragma once

#include "base/arena.h"
#include "config/config.h"
#include "data/fingerprint.h"
#include "data/source_part.h"

typedef struct pt_source {
    const pt_config *config;
    const char *path; /* NULL for mock data. */
    pt_source_part *parts;
    int64_t n_parts, n_tokens;
    int64_t n_documents; /* 0 where some part does not say. */
    int64_t n_sequences; /* 0 where splits may fall at any token. */
    bool is_folder;      /* The path, or one of its matches, is a folder. */
    pt_fingerprint content;
} pt_source;

/* What the sources of a dataset share, so that thousands of them start as quickly as one. */
typedef struct {
    int64_t index_entries; /* The entries that each source may check at start-up. */
    int64_t descriptors;   /* The files that may still be kept open. */
} pt_source_budget;

/* Recognises the format of `path`; NULL is mock data. The source borrows `path` and `config` and
 * lives in `arena`. Close it even after a failure. */
pt_status pt_source_open(pt_source *source, pt_arena *arena, const pt_config *config,
                         const char *path, pt_source_budget *budget, pt_error *err);
void pt_source_close(pt_source *source);

/* Describes the source, as in "text, 1,115,394 tokens in 1 document". */
const char *pt_source_describe(const pt_source *source, pt_arena *arena);

/* Describes what can be trained on but is probably a mistake; or returns NULL. */
const char *pt_source_warning(const pt_source *source, pt_arena *arena);

/* Reads tokens [first, first + count), which the caller keeps inside the source, and refuses one
 * that the model has no row for. */
pt_status pt_source_read(const pt_source *source, int64_t first, int64_t count, int32_t *tokens,
                         pt_error *err);

/* The part that holds a token. Mock data has no parts. */
const pt_source_part *pt_source_part_of(const pt_source *source, int64_t token);

/* Finds the first token of a sequence, whose number is from 0 to n_sequences inclusive. */
pt_status pt_source_find_sequence(const pt_source *source, int64_t sequence, int64_t *token,
                                  pt_error *err);

void pt_mock_read(const pt_config *config, int64_t first, int64_t count, int32_t *tokens);
