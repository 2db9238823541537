/* What the ids of a Hugging Face tokenizer stand for. ptrain reads its files, and never runs it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"

typedef enum {
    PT_TOKENIZER_JSON,
    PT_TOKENIZER_CONFIG,
    PT_SPECIAL_TOKENS_MAP,
    PT_VOCAB_JSON,
    PT_ADDED_TOKENS,
    PT_TOKENIZER_FILE_COUNT
} pt_tokenizer_file;

extern const char *const pt_tokenizer_file_names[PT_TOKENIZER_FILE_COUNT];

typedef struct {
    const char *where; /* For messages. */
    struct {
        const void *data; /* NULL for one that it lacks. */
        int64_t bytes;
    } files[PT_TOKENIZER_FILE_COUNT];
} pt_tokenizer;

/* Reads those of the files that the folder has into `arena`. A folder that is missing has none. */
pt_status pt_tokenizer_of_folder(pt_tokenizer *out, pt_arena *arena, const char *folder,
                                 pt_error *err);

/* Whether it can be compared. */
bool pt_tokenizer_has_vocabulary(const pt_tokenizer *tokenizer);

/* -1 unless it has a pad token that is none of its other special tokens. */
int64_t pt_tokenizer_pad_id(const pt_tokenizer *tokenizer);

/* Fails with the first difference in their vocabularies or merges. Of the added tokens only those
 * count that the corpus uses, since a base model and its chat model name the spare ones apart. */
pt_status pt_tokenizer_compare(const pt_tokenizer *corpus, const int64_t *used_ids, int n_used,
                               const pt_tokenizer *model, pt_error *err);
