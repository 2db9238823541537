/* Recognises data by its content, wherever it lies, from a few small reads of each file. */
#pragma once

#include "base/file.h"

enum { PT_FINGERPRINT_START_BYTES = 2048 };

typedef struct {
    int64_t n_tokens;
    uint64_t start; /* A hash of the first PT_FINGERPRINT_START_BYTES, which survives appending. */
    uint64_t whole; /* A hash of the start, the size, the middle and the end. */

    /* Checkpoints do not keep these two, so they are 0 in a saved history. */
    uint64_t inode; /* Tells a file from its copies. */
    uint64_t written_ns;
} pt_file_fingerprint;

/* The size of mock data, which fills any split at any sequence length. */
#define PT_MOCK_TOKENS ((int64_t)1 << 48)

/* A source's fingerprint. For mock data it has no files and no tokens. */
typedef struct {
    const pt_file_fingerprint *files;
    int64_t n_files, n_tokens;
    uint64_t whole; /* A hash of the files in their order. */
    bool is_text;
} pt_fingerprint;

/* Fingerprints an open file, whose `n_tokens` tokens fill it from `header_bytes` on. */
pt_status pt_fingerprint_file(pt_file_fingerprint *out, const pt_file *file, int64_t header_bytes,
                              int64_t n_tokens, pt_error *err);

/* Refuses a file that has been written since `then`, unless it still has that fingerprint. */
pt_status pt_fingerprint_check(const pt_file_fingerprint *then, const pt_file *file,
                               int64_t header_bytes, pt_error *err);

/* Combines the fingerprints of a source's files. The result borrows `files`. */
pt_fingerprint pt_fingerprint_of(const pt_file_fingerprint *files, int64_t n_files, bool is_text);
