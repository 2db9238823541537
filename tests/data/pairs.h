/* Writes small Megatron pairs whose tokens are letters, with the records of their tokenizers. */
#pragma once

#include "support/files.h"

/* Writes a .bin/.idx pair. "|" separates the documents, and is not a token. Returns the scratch
 * path of the prefix. */
const char *write_documents(const char *prefix, const char *documents);

/* A tokenizer.json. `vocab` and `added` are what stands within their braces and brackets. */
const char *tokenizer_json(const char *vocab, const char *merges, const char *added);

/* PREFIX.meta.json as ptrain-tokenize writes it, for a pair that exists. */
void write_record(const char *prefix, const char *tokenizer, const char *used_ids, int pad_id);
