/* The headers and indexes of token files: Megatron's .bin/.idx pairs and llm.c's shards. */
#pragma once

#include "data/source_part.h"

/* Loads a little-endian token from any alignment. */
static inline int64_t pt_token_load(const uint8_t *at, pt_token_type type)
{
    uint64_t bits = 0;
    for (int i = 0; i < type.bytes; i++)
        bits |= (uint64_t)at[i] << 8 * i;
    uint64_t sign = (uint64_t)type.is_signed << (8 * type.bytes - 1);
    return (int64_t)((bits ^ sign) - sign);
}

bool pt_token_files_is_index(const pt_file_head *head);
bool pt_token_files_is_shard(const pt_file_head *head);

/* These fill in a part whose path is set. An index of over `index_entries` entries is only
 * sampled. */
pt_status pt_token_files_open_pair(pt_source_part *part, const char *index_path,
                                   int64_t index_entries, pt_error *err);
pt_status pt_token_files_open_shard(pt_source_part *part, const pt_file_head *head, pt_error *err);

/* These find, within a pair, the first token of a sequence and the document that holds a token. */
pt_status pt_token_files_find_sequence(const pt_source_part *part, int64_t sequence, int64_t *token,
                                       pt_error *err);
pt_status pt_token_files_find_document(const pt_source_part *part, int64_t token, int64_t *document,
                                       pt_error *err);

/* Finds the tokens [*first, *end) of one of a pair's documents. */
pt_status pt_token_files_find_bounds(const pt_source_part *part, int64_t document, int64_t *first,
                                     int64_t *end, pt_error *err);
