#include "data/token_files.h"

#include <inttypes.h>
#include <string.h>

#include "base/count.h"
#include "base/text.h"

static const pt_token_type u8 = {.bytes = 1};
static const pt_token_type i8 = {.bytes = 1, .is_signed = true};
static const pt_token_type u16 = {.bytes = 2};
static const pt_token_type i16 = {.bytes = 2, .is_signed = true};
static const pt_token_type u32 = {.bytes = 4};
static const pt_token_type i32 = {.bytes = 4, .is_signed = true};
static const pt_token_type i64 = {.bytes = 8, .is_signed = true};

/* Refuses a file of the wrong size. `authority` names what gave the expected size, for the
 * message. */
static pt_status check_size(const char *path, int64_t bytes, int64_t wanted_bytes,
                            const char *authority, pt_error *err)
{
    if (bytes == wanted_bytes)
        return PT_OK;
    if (bytes == 0)
        return pt_fail(err, PT_ERR_INPUT, "\"%s\" is empty. Copy or write the data again.", path);
    return pt_fail(err, PT_ERR_INPUT,
                   "\"%s\" is %s: it ends at byte %s, but %s calls for %s bytes. Copy or write "
                   "the data again.",
                   path, bytes < wanted_bytes ? "truncated" : "too long", pt_text_count(bytes).text,
                   authority, pt_text_count(wanted_bytes).text);
}

static pt_status check_has_header(const char *path, int64_t bytes, int64_t header_bytes,
                                  pt_error *err)
{
    return check_size(path, pt_min(bytes, header_bytes), header_bytes, "a header alone", err);
}

/* An index is this header, then int32 lengths and int64 byte offsets of the sequences, then the
 * int64 first sequence of each document and the number of sequences. A multimodal one ends with a
 * byte for each sequence, its mode, which is 0 for text. */
static const char index_magic[9] = "MMIDIDX", legacy_magic[8] = "TNTIDX";
enum { VERSION_AT = 9, TYPE_AT = 17, N_SEQUENCES_AT = 18, N_BOUNDS_AT = 26, LENGTHS_AT = 34 };

/* The token types, by their code in the index's header. Codes 6 and 7 are floating-point. */
static const pt_token_type *const index_types[] = {NULL, &u8,  &i8,  &i16, &i32,
                                                   &i64, NULL, NULL, &u16};

bool pt_token_files_is_index(const pt_file_head *head)
{
    return memcmp(head->data, index_magic, sizeof index_magic) == 0 ||
           memcmp(head->data, legacy_magic, sizeof legacy_magic) == 0;
}

static pt_status read_number(const pt_file *index, int64_t offset_bytes, int64_t *number,
                             pt_error *err)
{
    return pt_file_read(index, offset_bytes, sizeof *number, number, err);
}

static pt_status read_index_header(pt_source_part *part, const pt_file_head *head, pt_error *err)
{
    const char *path = part->index_path;
    if (memcmp(head->data, legacy_magic, sizeof legacy_magic) == 0)
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" is in the lazy or cached format of early Megatron and fairseq. "
                       "Write the data again with --dataset-impl mmap, or with ptrain-tokenize.",
                       path);
    if (memcmp(head->data, index_magic, (size_t)pt_min(head->count, sizeof index_magic)) != 0)
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" is not a Megatron index: it lacks \"%s\" at byte 0", path,
                       index_magic);
    PT_TRY(check_has_header(path, head->file_bytes, LENGTHS_AT, err));
    int64_t version = pt_token_load(head->data + VERSION_AT, i64);
    if (version != 1)
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" has version %" PRId64 " at byte %d, but only 1 is known", path,
                       version, VERSION_AT);
    int code = head->data[TYPE_AT];
    if (code >= PT_LENGTH(index_types) || !index_types[code])
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" has type code %d at byte %d, which is no integer type. Write the "
                       "tokens as uint16 or int32.",
                       path, code, TYPE_AT);

    int64_t n_sequences = pt_token_load(head->data + N_SEQUENCES_AT, i64);
    int64_t n_bounds = pt_token_load(head->data + N_BOUNDS_AT, i64), limit = INT64_MAX / 32;
    if (n_sequences < 0 || n_sequences > limit || n_bounds < 1 || n_bounds > limit)
        return pt_fail(err, PT_ERR_INPUT, "\"%s\" is damaged: the counts at byte %d are impossible",
                       path, N_SEQUENCES_AT);
    part->type = *index_types[code];
    part->n_sequences = n_sequences;
    part->n_bounds = n_bounds;
    part->index_bytes = LENGTHS_AT + 12 * n_sequences + 8 * n_bounds;
    if (head->file_bytes == part->index_bytes + n_sequences)
        part->index_bytes = head->file_bytes;
    PT_TRY(check_size(path, head->file_bytes, part->index_bytes, "its header", err));
    return n_sequences ? PT_OK
                       : pt_fail(err, PT_ERR_INPUT, "\"%s\" is empty: it lists no sequences", path);
}

static int64_t offset_at(const pt_source_part *part, int64_t sequence)
{
    return LENGTHS_AT + 4 * part->n_sequences + 8 * sequence;
}

static int64_t bound_at(const pt_source_part *part, int64_t document)
{
    return offset_at(part, part->n_sequences) + 8 * document;
}

static pt_status refuse_sequence(const pt_source_part *part, int64_t sequence, pt_error *err)
{
    return pt_fail(err, PT_ERR_INPUT,
                   "\"%s\" is damaged: the length at byte %s and the offset at byte %s do not put "
                   "sequence %s right between its neighbours in \"%s\". Write the data again.",
                   part->index_path, pt_text_count(LENGTHS_AT + 4 * sequence).text,
                   pt_text_count(offset_at(part, sequence)).text, pt_text_count(sequence).text,
                   part->file.path);
}

enum { MOST_AT_ONCE = 2048 };

/* Finds where `count` sequences from `first` end in the .bin, and checks that they lie back to
 * back. Megatron writes them so, which lets us read the .bin as one run of tokens. */
static pt_status find_end(const pt_source_part *part, const pt_file *index, int64_t first,
                          int64_t count, int64_t *end_bytes, pt_error *err)
{
    int32_t lengths[MOST_AT_ONCE];
    int64_t starts[MOST_AT_ONCE + 1], width = part->type.bytes;
    PT_TRY(pt_file_read(index, LENGTHS_AT + 4 * first, 4 * count, lengths, err));
    PT_TRY(pt_file_read(index, offset_at(part, first), 8 * (count + 1), starts, err));
    for (int64_t i = 0, sequence = first; i < count; i++, sequence++)
        if (lengths[i] < 0 || starts[i] < 0 || starts[i] % width != 0 ||
            (sequence == 0 && starts[i]) ||
            __builtin_add_overflow(starts[i], lengths[i] * width, end_bytes) ||
            (sequence + 1 < part->n_sequences && starts[i + 1] != *end_bytes))
            return refuse_sequence(part, sequence, err);
    return PT_OK;
}

/* Megatron's builder lists a document only when it is told to end one, and its GPT datasets do not
 * mind. An index that lists none has a document for each sequence. */
static pt_status count_documents(pt_source_part *part, const pt_file *index, pt_error *err)
{
    int64_t at = bound_at(part, part->n_bounds - 1), last_bound = 0;
    PT_TRY(read_number(index, at, &last_bound, err));
    part->n_documents = part->n_bounds == 1 ? part->n_sequences : part->n_bounds - 1;
    if (last_bound == (part->n_bounds == 1 ? 0 : part->n_sequences))
        return PT_OK;
    return pt_fail(err, PT_ERR_INPUT,
                   "\"%s\" is damaged at byte %s: its last document does not end with its last "
                   "sequence",
                   index->path, pt_text_count(at).text);
}

/* Refuses a multimodal index. Its images lie between the texts throughout, so the first modes are
 * enough. */
static pt_status check_modes(const pt_source_part *part, const pt_file *index, pt_error *err)
{
    uint8_t modes[4 * MOST_AT_ONCE];
    int64_t at = bound_at(part, part->n_bounds), count = pt_min(index->bytes - at, sizeof modes);
    PT_TRY(pt_file_read(index, at, count, modes, err));
    for (int64_t i = 0; i < count; i++)
        if (modes[i])
            return pt_fail(err, PT_ERR_INPUT,
                           "\"%s\" is a multimodal index: sequence %" PRId64 " has mode %d, so it "
                           "is not text. ptrain trains on text alone.",
                           index->path, i, modes[i]);
    return PT_OK;
}

/* A large index is only sampled, so that start-up does not grow with the data. */
static pt_status check_index(pt_source_part *part, const pt_file *index, int64_t index_entries,
                             int64_t *end_bytes, pt_error *err)
{
    PT_TRY(count_documents(part, index, err));
    PT_TRY(check_modes(part, index, err));
    int64_t n = part->n_sequences;
    bool is_sampled = n > index_entries;
    int64_t n_probes = pt_max(index_entries / MOST_AT_ONCE, 1);
    int64_t step = is_sampled ? pt_ceil_div(n, n_probes) : MOST_AT_ONCE;
    for (int64_t first = 0; first < n; first += step)
        PT_TRY(
            find_end(part, index, first, is_sampled ? 1 : pt_min(step, n - first), end_bytes, err));
    return find_end(part, index, n - 1, 1, end_bytes, err);
}

pt_status pt_token_files_open_pair(pt_source_part *part, const char *index_path,
                                   int64_t index_entries, pt_error *err)
{
    part->format = PT_PAIR_PART;
    part->index_path = index_path;
    pt_file_head head;
    PT_TRY(pt_file_read_head(&head, index_path, err));
    PT_TRY(read_index_header(part, &head, err));
    PT_TRY(pt_file_read_head(&head, part->file.path, err));
    part->file.bytes = head.file_bytes;
    part->n_tokens = head.file_bytes / part->type.bytes;

    pt_file index;
    int64_t end_bytes = 0;
    PT_TRY(pt_file_reopen(&index, index_path, part->index_bytes, err));
    pt_status status = check_index(part, &index, index_entries, &end_bytes, err);
    pt_file_close(&index);
    PT_TRY(status);
    return check_size(part->file.path, part->file.bytes, end_bytes, "its .idx file", err);
}

pt_status pt_token_files_find_sequence(const pt_source_part *part, int64_t sequence, int64_t *token,
                                       pt_error *err)
{
    *token = 0;
    if (sequence == 0)
        return PT_OK;
    pt_file index;
    int64_t start_bytes = 0;
    PT_TRY(pt_file_reopen(&index, part->index_path, part->index_bytes, err));
    pt_status status = find_end(part, &index, sequence - 1, 1, &start_bytes, err);
    pt_file_close(&index);
    PT_TRY(status);
    *token = start_bytes / part->type.bytes;
    return start_bytes > part->file.bytes ? refuse_sequence(part, sequence - 1, err) : PT_OK;
}

/* Finds the last of `count` rising numbers in the index that is at most `number`. */
static pt_status bisect(const pt_file *index, int64_t offset_bytes, int64_t count, int64_t number,
                        int64_t *found, pt_error *err)
{
    for (*found = 0; count - *found > 1;) {
        int64_t middle = *found + (count - *found) / 2, there = 0;
        PT_TRY(read_number(index, offset_bytes + 8 * middle, &there, err));
        *(there <= number ? found : &count) = middle;
    }
    return PT_OK;
}

pt_status pt_token_files_find_document(const pt_source_part *part, int64_t token, int64_t *document,
                                       pt_error *err)
{
    pt_file index;
    int64_t n = part->n_sequences, sequence = 0;
    PT_TRY(pt_file_reopen(&index, part->index_path, part->index_bytes, err));
    pt_status status =
        bisect(&index, offset_at(part, 0), n, token * part->type.bytes, &sequence, err);
    *document = sequence;
    if (status == PT_OK && part->n_bounds > 1)
        status = bisect(&index, bound_at(part, 0), part->n_documents, sequence, document, err);
    pt_file_close(&index);
    return status;
}

pt_status pt_token_files_find_bounds(const pt_source_part *part, int64_t document, int64_t *first,
                                     int64_t *end, pt_error *err)
{
    int64_t sequences[2] = {document, document + 1};
    if (part->n_bounds > 1) {
        pt_file index;
        PT_TRY(pt_file_reopen(&index, part->index_path, part->index_bytes, err));
        pt_status status =
            pt_file_read(&index, bound_at(part, document), sizeof sequences, sequences, err);
        pt_file_close(&index);
        PT_TRY(status);
    }
    if (sequences[0] < 0 || sequences[0] > sequences[1] || sequences[1] > part->n_sequences)
        return pt_fail(err, PT_ERR_INPUT, "\"%s\" is damaged at byte %s: no document lies there",
                       part->index_path, pt_text_count(bound_at(part, document)).text);
    PT_TRY(pt_token_files_find_sequence(part, sequences[0], first, err));
    return pt_token_files_find_sequence(part, sequences[1], end, err);
}

/* A shard's header is 256 int32: magic, version, number of tokens, zeros. */
enum { SHARD_HEADER_BYTES = 1024 };

typedef struct {
    int64_t magic, version;
    const pt_token_type *type;
} shard_format;

static const shard_format *find_shard_format(const pt_file_head *head)
{
    static const shard_format formats[] = {{20240520, 1, &u16}, {20240801, 7, &u32}};
    for (int i = 0; i < PT_LENGTH(formats); i++)
        if (pt_token_load(head->data, i32) == formats[i].magic)
            return &formats[i];
    return NULL;
}

bool pt_token_files_is_shard(const pt_file_head *head)
{
    return find_shard_format(head) != NULL;
}

pt_status pt_token_files_open_shard(pt_source_part *part, const pt_file_head *head, pt_error *err)
{
    const char *path = part->file.path;
    PT_TRY(check_has_header(path, head->file_bytes, SHARD_HEADER_BYTES, err));
    const shard_format *format = find_shard_format(head);
    int64_t version = pt_token_load(head->data + 4, i32);
    if (!format || version != format->version)
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" is an llm.c shard whose version, %" PRId64 " at byte 4, does not go "
                       "with its magic number. Known are 20240520 with 1, and 20240801 with 7.",
                       path, version);

    part->format = PT_SHARD_PART;
    part->type = *format->type;
    part->header_bytes = SHARD_HEADER_BYTES;
    part->n_tokens = pt_token_load(head->data + 8, u32);
    return check_size(path, head->file_bytes,
                      SHARD_HEADER_BYTES + part->n_tokens * format->type->bytes, "its header", err);
}
