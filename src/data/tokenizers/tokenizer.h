/* What the ids of a Hugging Face tokenizer stand for. ptrain reads its files, and never runs it. */
#pragma once

#include <jansson.h>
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
    const char *where; /* Where it came from, for messages. */
    struct {
        const void *data; /* It is NULL for a file that the tokenizer lacks. */
        int64_t bytes;
    } files[PT_TOKENIZER_FILE_COUNT];
} pt_tokenizer;

/* Reads those of the files that the folder has into `arena`. A folder that is missing has none. */
pt_status pt_tokenizer_of_folder(pt_tokenizer *out, pt_arena *arena, const char *folder,
                                 pt_error *err);

/* Whether it has a tokenizer.json or a vocab.json, and so can be compared. */
bool pt_tokenizer_has_vocabulary(const pt_tokenizer *tokenizer);

/* The id of its pad token; -1 if it has none, or if that is also another special token. */
int64_t pt_tokenizer_pad_id(const pt_tokenizer *tokenizer);

/* Whether `grown` has more tokens than `model`, and gives each of that one's the same id. Added
 * tokens may be renamed, as for pt_tokenizer_compare(). */
bool pt_tokenizer_extends(const pt_tokenizer *grown, const pt_tokenizer *model);

/* Fails with the first difference in the two tokenizers' vocabularies or merges. Only the added
 * tokens that the corpus uses count, since a base model and its chat model name the spare ones
 * differently. */
pt_status pt_tokenizer_compare(const pt_tokenizer *corpus, const int64_t *used_ids, int n_used,
                               const pt_tokenizer *model, pt_error *err);

/* The same for a few tokens of a tokenizer that is not at hand. `sample` lists [id, name]. */
pt_status pt_tokenizer_compare_sample(const json_t *sample, const pt_tokenizer *model,
                                      pt_error *err);
