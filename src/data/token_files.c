/* Files of token numbers: Megatron's .bin/.idx pairs and llm.c's shards. */
#include <inttypes.h>

#include "base/count.h"
#include "base/text.h"
#include "data/source.h"

typedef struct pt_token_type {
    int bytes;
    bool is_signed;
} token_type;

/* Little-endian, and at any alignment. */
static int64_t load(const uint8_t *at, token_type type)
{
    uint64_t bits = 0;
    for (int i = 0; i < type.bytes; i++)
        bits |= (uint64_t)at[i] << 8 * i;
    uint64_t sign = (uint64_t)type.is_signed << (8 * type.bytes - 1);
    return (int64_t)((bits ^ sign) - sign);
}

static const token_type u8 = {1, false}, i8 = {1, true}, u16 = {2, false}, i16 = {2, true};
static const token_type u32 = {4, false}, i32 = {4, true}, i64 = {8, true};

static pt_status read_tokens(const pt_source *source, int64_t first, int64_t count, int32_t *tokens,
                             pt_error *err)
{
    token_type type = *source->type;
    for (int64_t i = 0; i < count; i++) {
        int64_t offset_bytes = source->header_bytes + (first + i) * type.bytes;
        int64_t token = load(source->tokens.data + offset_bytes, type);
        if (token < 0 || token >= source->config->model.vocab_size)
            return pt_source_refuse_token(source, source->tokens.path, offset_bytes, token, err);
        tokens[i] = (int32_t)token;
    }
    return PT_OK;
}

/* `authority` says who gave the size. */
static pt_status check_size(const pt_mapping *file, int64_t bytes, const char *authority,
                            pt_error *err)
{
    if (file->bytes == bytes)
        return PT_OK;
    return pt_fail(err, PT_ERR_INPUT,
                   "\"%s\" is %s: it ends at byte %s, but %s calls for %s bytes. Copy or write "
                   "the data again.",
                   file->path, file->bytes < bytes ? "truncated" : "too long",
                   pt_text_count(file->bytes).text, authority, pt_text_count(bytes).text);
}

static pt_status check_has_header(const pt_mapping *file, int64_t header_bytes, pt_error *err)
{
    return file->bytes < header_bytes ? check_size(file, header_bytes, "a header alone", err)
                                      : PT_OK;
}

/* An index is this header, then int32 lengths and int64 byte offsets of the sequences, then the
 * int64 first sequence of each document and the number of sequences. */
static const char index_magic[9] = "MMIDIDX";
enum { VERSION_AT = 9, TYPE_AT = 17, N_SEQUENCES_AT = 18, N_BOUNDS_AT = 26, LENGTHS_AT = 34 };

/* By the code in the header. 6 and 7 are floating-point. */
static const token_type *const index_types[] = {NULL, &u8, &i8, &i16, &i32, &i64, NULL, NULL, &u16};

bool pt_token_files_is_index(const pt_file_head *head)
{
    return memcmp(head->data, index_magic, sizeof index_magic) == 0;
}

static pt_status read_index_header(pt_source *source, pt_error *err)
{
    const pt_mapping *index = &source->index;
    if (memcmp(index->data, index_magic, (size_t)pt_min(index->bytes, sizeof index_magic)) != 0)
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" is not a Megatron index: it does not start with \"%s\"", index->path,
                       index_magic);
    PT_TRY(check_has_header(index, LENGTHS_AT, err));
    int64_t version = load(index->data + VERSION_AT, i64);
    if (version != 1)
        return pt_fail(err, PT_ERR_INPUT, "\"%s\" has version %" PRId64 ", but only 1 is known",
                       index->path, version);
    int code = index->data[TYPE_AT];
    source->type = code < PT_LENGTH(index_types) ? index_types[code] : NULL;
    if (!source->type)
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" has type code %d at byte %d, which is no integer type. Write the "
                       "tokens as uint16 or int32.",
                       index->path, code, TYPE_AT);

    int64_t n_sequences = load(index->data + N_SEQUENCES_AT, i64);
    int64_t n_bounds = load(index->data + N_BOUNDS_AT, i64), limit = INT64_MAX / 32;
    if (n_sequences < 0 || n_sequences > limit || n_bounds < 1 || n_bounds > limit)
        return pt_fail(err, PT_ERR_INPUT, "\"%s\" is damaged: the counts at byte %d are impossible",
                       index->path, N_SEQUENCES_AT);
    PT_TRY(check_size(index, LENGTHS_AT + 12 * n_sequences + 8 * n_bounds, "its header", err));
    if (n_sequences == 0)
        return pt_fail(err, PT_ERR_INPUT, "\"%s\" is empty: it lists no sequences", index->path);
    if (load(index->data + index->bytes - 8, i64) != n_sequences)
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" is damaged at byte %s: its last document does not end with its "
                       "last sequence",
                       index->path, pt_text_count(index->bytes - 8).text);
    source->n_sequences = n_sequences;
    source->n_documents = n_bounds - 1;
    return PT_OK;
}

static int64_t offset_at(const pt_source *source, int64_t sequence)
{
    return LENGTHS_AT + 4 * source->n_sequences + 8 * sequence;
}

static pt_status refuse_sequence(const pt_source *source, int64_t sequence, pt_error *err)
{
    return pt_fail(err, PT_ERR_INPUT,
                   "\"%s\" is damaged: the length at byte %s and the offset at byte %s do not put "
                   "sequence %s right between its neighbours in \"%s\". Write the data again.",
                   source->index.path, pt_text_count(LENGTHS_AT + 4 * sequence).text,
                   pt_text_count(offset_at(source, sequence)).text, pt_text_count(sequence).text,
                   source->tokens.path);
}

/* Where a sequence ends in the .bin. Megatron writes sequences back to back, which is what lets us
 * read the .bin as one run of tokens; this checks that the next one starts there. */
static pt_status find_end(const pt_source *source, int64_t sequence, int64_t *end_bytes,
                          pt_error *err)
{
    const uint8_t *index = source->index.data;
    int64_t length = load(index + LENGTHS_AT + 4 * sequence, i32);
    int64_t start = load(index + offset_at(source, sequence), i64);
    if (length < 0 || start < 0 || start % source->type->bytes != 0 || (sequence == 0 && start) ||
        __builtin_add_overflow(start, length * source->type->bytes, end_bytes))
        return refuse_sequence(source, sequence, err);
    bool is_last = sequence + 1 == source->n_sequences;
    if (!is_last && load(index + offset_at(source, sequence + 1), i64) != *end_bytes)
        return refuse_sequence(source, sequence, err);
    return PT_OK;
}

pt_status pt_token_files_find_sequence(const pt_source *source, int64_t sequence, int64_t *token,
                                       pt_error *err)
{
    int64_t start_bytes = 0;
    if (sequence > 0)
        PT_TRY(find_end(source, sequence - 1, &start_bytes, err));
    if (start_bytes > source->tokens.bytes)
        return refuse_sequence(source, sequence - 1, err);
    *token = start_bytes / source->type->bytes;
    return PT_OK;
}

pt_status pt_token_files_open_indexed(pt_source *source, const char *bin_path, const char *idx_path,
                                      pt_error *err)
{
    pt_file_head head;
    PT_TRY(pt_file_read_head(&head, idx_path, err));
    PT_TRY(pt_file_map(&source->index, idx_path, err));
    PT_TRY(read_index_header(source, err));
    PT_TRY(pt_file_read_head(&head, bin_path, err));
    PT_TRY(pt_file_map(&source->tokens, bin_path, err));

    /* A large index is only sampled, so that start-up does not grow with the data. */
    enum { MAX_SCANNED = 1 << 18, PROBES = 64 };
    int64_t n = source->n_sequences, step = n <= MAX_SCANNED ? 1 : n / PROBES, end_bytes;
    for (int64_t sequence = 0; sequence < n; sequence += step)
        PT_TRY(find_end(source, sequence, &end_bytes, err));
    PT_TRY(find_end(source, n - 1, &end_bytes, err));
    PT_TRY(check_size(&source->tokens, end_bytes, "its .idx file", err));

    source->format = "Megatron .bin/.idx";
    source->n_tokens = end_bytes / source->type->bytes;
    source->read = read_tokens;
    if (n == 1 || source->n_documents == 1)
        source->n_sequences = 0;
    return PT_OK;
}

/* A shard's header is 256 int32: magic, version, number of tokens, zeros. */
enum { SHARD_HEADER_BYTES = 1024 };

typedef struct {
    int64_t magic, version;
    const token_type *type;
} shard_format;

static const shard_format *find_shard_format(const uint8_t *header)
{
    static const shard_format formats[] = {{20240520, 1, &u16}, {20240801, 7, &u32}};
    for (int i = 0; i < PT_LENGTH(formats); i++)
        if (load(header, i32) == formats[i].magic)
            return &formats[i];
    return NULL;
}

bool pt_token_files_is_shard(const pt_file_head *head)
{
    return find_shard_format(head->data) != NULL;
}

pt_status pt_token_files_open_shard(pt_source *source, pt_error *err)
{
    const pt_mapping *file = &source->tokens;
    PT_TRY(pt_file_map(&source->tokens, source->path, err));
    PT_TRY(check_has_header(file, SHARD_HEADER_BYTES, err));
    const shard_format *format = find_shard_format(file->data);
    int64_t version = load(file->data + 4, i32);
    if (!format || version != format->version)
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" is an llm.c shard whose version, %" PRId64 " at byte 4, does not go "
                       "with its magic number. Known are 20240520 with 1, and 20240801 with 7.",
                       file->path, version);

    source->format = "llm.c shard";
    source->type = format->type;
    source->header_bytes = SHARD_HEADER_BYTES;
    source->n_tokens = load(file->data + 8, u32);
    source->read = read_tokens;
    return check_size(file, SHARD_HEADER_BYTES + source->n_tokens * format->type->bytes,
                      "its header", err);
}
