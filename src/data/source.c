#include "data/source.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/count.h"
#include "base/text.h"
#include "data/listing.h"
#include "data/text_check.h"
#include "data/token_files.h"

/* Whether a file is a note or a cache that comes with a corpus. Those are ignored beside token
 * files. */
static bool is_note(const pt_source_part *part)
{
    return part->format == PT_TEXT_PART &&
           (pt_listing_is_note(part->file.path) || pt_listing_is_cache(part->file.path));
}

typedef struct {
    const pt_source_part *token_part; /* Any token file; NULL in a source of text. */
    pt_status notes;                  /* Whether the notes would be accepted as text. */
    pt_error fault;                   /* Why they would not. */
} survey;

static pt_status open_part(pt_source_part *part, pt_arena *arena, const pt_config *config,
                           int64_t index_entries, survey *seen, pt_error *err)
{
    const char *path = part->file.path,
               *index_path = pt_listing_partner(arena, path, ".bin", ".idx");
    if (index_path) {
        seen->token_part = part;
        return pt_token_files_open_pair(part, index_path, index_entries, err);
    }
    pt_file_head head;
    PT_TRY(pt_file_read_head(&head, path, err));
    part->file.bytes = head.file_bytes;
    if (pt_token_files_is_shard(&head)) {
        seen->token_part = part;
        return pt_token_files_open_shard(part, &head, err);
    }
    *part = (pt_source_part){.file = part->file,
                             .format = PT_TEXT_PART,
                             .type.bytes = 1,
                             .n_tokens = head.file_bytes,
                             .n_documents = 1};
    if (head.file_bytes == 0)
        return PT_OK;
    part->oddity = pt_text_check_oddity(&head);
    if (!is_note(part))
        return pt_text_check_file(path, &head, config->dataset.byte_tokens, err);
    if (seen->notes == PT_OK)
        seen->notes = pt_text_check_file(path, &head, config->dataset.byte_tokens, &seen->fault);
    return PT_OK;
}

static pt_status check_kinds(const pt_source *source, const survey *seen, pt_error *err)
{
    if (!seen->token_part) {
        if (seen->notes != PT_OK)
            *err = seen->fault;
        return seen->notes;
    }
    for (const pt_source_part *p = source->parts; p != source->parts + source->n_parts; p++) {
        if (p->format != PT_TEXT_PART || is_note(p))
            continue;
        if (p->file.bytes == 0)
            return pt_fail(err, PT_ERR_INPUT, "\"%s\" is empty. Copy or write the data again.",
                           p->file.path);
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" holds both tokens (\"%s\") and text (\"%s\"). Name one kind with a "
                       "glob, such as FOLDER/*.bin.",
                       source->path, seen->token_part->file.path, p->file.path);
    }
    return PT_OK;
}

/* Lays the parts end to end, less empty texts and the notes beside token files. */
static void join_parts(pt_source *source, bool is_text)
{
    int64_t n_kept = 0, n_pairs = 0, n_shards = 0;
    bool has_many_documents = false;
    for (int64_t i = 0; i < source->n_parts; i++) {
        pt_source_part part = source->parts[i];
        if (part.format == PT_TEXT_PART && (!is_text || part.n_tokens == 0))
            continue;
        part.first_token = source->n_tokens;
        source->parts[n_kept++] = part;
        source->n_tokens += part.n_tokens;
        source->n_documents += part.n_documents;
        source->n_sequences += part.n_sequences;
        n_pairs += part.format == PT_PAIR_PART;
        n_shards += part.format == PT_SHARD_PART;
        has_many_documents |= part.n_sequences > 1 && part.n_documents != 1;
    }
    source->n_parts = n_kept;
    if (n_shards > 0)
        source->n_documents = 0;
    if (n_pairs < n_kept || !has_many_documents)
        source->n_sequences = 0;
}

/* Token files stay open while the budget lasts, as a cluster's file system is slow to open them. */
static pt_status take_fingerprint(pt_source *source, pt_arena *arena, bool is_text,
                                  pt_source_budget *budget, pt_error *err)
{
    pt_file_fingerprint *files = PT_NEW(arena, pt_file_fingerprint, source->n_parts);
    for (int64_t i = 0; i < source->n_parts; i++) {
        pt_source_part *part = &source->parts[i];
        pt_file file;
        PT_TRY(pt_file_reopen(&file, part->file.path, part->file.bytes, err));
        pt_status status =
            pt_fingerprint_file(&files[i], &file, part->header_bytes, part->n_tokens, err);
        if (!is_text && budget->descriptors > 0) {
            part->file = file;
            budget->descriptors--;
        } else {
            pt_file_close(&file);
        }
        PT_TRY(status);
    }
    source->content = pt_fingerprint_of(files, source->n_parts, is_text);
    return PT_OK;
}

pt_status pt_source_open(pt_source *source, pt_arena *arena, const pt_config *config,
                         const char *path, pt_source_budget *budget, pt_error *err)
{
    *source = (pt_source){.config = config, .path = path, .n_tokens = path ? 0 : PT_MOCK_TOKENS};
    if (!path)
        return PT_OK;
    pt_listing files;
    PT_TRY(pt_listing_of(&files, arena, path, err));
    source->parts = PT_NEW(arena, pt_source_part, files.count);
    survey seen = {0};
    for (int64_t i = 0; i < files.count; i++) {
        pt_source_part *part = &source->parts[source->n_parts++];
        part->file = (pt_file){.path = files.paths[i], .descriptor = -1};
        PT_TRY(open_part(part, arena, config, budget->index_entries / files.count, &seen, err));
    }
    PT_TRY(check_kinds(source, &seen, err));
    join_parts(source, !seen.token_part);
    if (source->n_parts == 0)
        return pt_fail(err, PT_ERR_INPUT, "\"%s\" is empty%s", path,
                       files.has_folder ? ", but for hidden or empty files" : "");
    source->is_folder = files.has_folder;
    if (!seen.token_part)
        PT_TRY(pt_text_check_model(arena, config, path, err));
    return take_fingerprint(source, arena, !seen.token_part, budget, err);
}

void pt_source_close(pt_source *source)
{
    for (int64_t i = 0; i < source->n_parts; i++)
        if (source->parts[i].file.descriptor >= 0)
            pt_file_close(&source->parts[i].file);
}

const char *pt_source_describe(const pt_source *source, pt_arena *arena)
{
    static const char *const formats[] = {[PT_TEXT_PART] = "text",
                                          [PT_SHARD_PART] = "llm.c shard",
                                          [PT_PAIR_PART] = "Megatron .bin/.idx"};
    if (!source->path)
        return "mock data";
    const char *text = formats[source->parts->format];
    for (int64_t i = 1; i < source->n_parts; i++)
        if (source->parts[i].format != source->parts->format)
            text = "shards and pairs";
    if (source->n_parts > 1 && source->parts->format != PT_TEXT_PART)
        text = pt_arena_printf(arena, "%s in %s files", text, pt_text_count(source->n_parts).text);
    text = pt_arena_printf(arena, "%s, %s tokens", text, pt_text_count(source->n_tokens).text);
    if (source->n_documents == 0)
        return text;
    return pt_arena_printf(arena, "%s in %s document%s", text,
                           pt_text_count(source->n_documents).text,
                           source->n_documents == 1 ? "" : "s");
}

const char *pt_source_warning(const pt_source *source, pt_arena *arena)
{
    for (const pt_source_part *p = source->parts; p != source->parts + source->n_parts; p++) {
        if (p->oddity && !source->config->dataset.byte_tokens)
            return pt_arena_printf(arena,
                                   "\"%s\" has %s, whose bytes are tokens too. Convert it, with "
                                   "dos2unix for example, or set dataset.byte_tokens=true",
                                   pt_text_visible(arena, p->file.path), p->oddity);
    }
    return NULL;
}

static pt_status refuse_token(const pt_source_part *part, int64_t offset_bytes, int64_t token,
                              int64_t vocab_size, pt_error *err)
{
    const char *fix =
        "Tokenise the data with the model's own tokenizer, or raise model.vocab_size.";
    if (token < 0)
        fix = "No token is negative: the file is damaged, or was written in too narrow a type.";
    else if (part->format == PT_TEXT_PART)
        fix = "The tokens of text are its bytes, which need a model.vocab_size of 256.";
    return pt_fail(err, PT_ERR_INPUT,
                   "\"%s\" has token %" PRId64 " at byte %s, outside the vocabulary of %" PRId64
                   " tokens. %s",
                   part->file.path, token, pt_text_count(offset_bytes).text, vocab_size, fix);
}

/* Files are read and not mapped, since a mapped file that is truncated during the run would kill
 * the process. */
static pt_status read_file(const pt_source_part *part, const pt_file *file, int64_t first,
                           int64_t count, int64_t vocab_size, int32_t *tokens, pt_error *err)
{
    uint8_t bytes[32768];
    int64_t width = part->type.bytes, most = PT_LENGTH(bytes) / width;
    for (int64_t done = 0; done < count; done += most) {
        int64_t n = pt_min(count - done, most), at = part->header_bytes + (first + done) * width;
        PT_TRY(pt_file_read(file, at, n * width, bytes, err));
        for (int64_t i = 0; i < n; i++) {
            int64_t token = pt_token_load(bytes + i * width, part->type);
            if (token < 0 || token >= vocab_size)
                return refuse_token(part, at + i * width, token, vocab_size, err);
            tokens[done + i] = (int32_t)token;
        }
    }
    return PT_OK;
}

static int compare_token_with_part(const void *key, const void *item)
{
    const pt_source_part *part = item;
    int64_t offset = *(const int64_t *)key - part->first_token;
    return offset < 0 ? -1 : offset >= part->n_tokens;
}

const pt_source_part *pt_source_part_of(const pt_source *source, int64_t token)
{
    return bsearch(&token, source->parts, (size_t)source->n_parts, sizeof(pt_source_part),
                   compare_token_with_part);
}

pt_status pt_source_read(const pt_source *source, int64_t first, int64_t count, int32_t *tokens,
                         pt_error *err)
{
    if (!source->path) {
        pt_mock_read(source->config, first, count, tokens);
        return PT_OK;
    }
    const pt_source_part *part = pt_source_part_of(source, first);
    for (int64_t done = 0; done < count; part++) {
        int64_t offset = first + done - part->first_token;
        int64_t n = pt_min(count - done, part->n_tokens - offset);
        pt_file file = part->file;
        if (part->file.descriptor < 0)
            PT_TRY(pt_file_reopen(&file, file.path, file.bytes, err));
        pt_status status = pt_fingerprint_check(&source->content.files[part - source->parts], &file,
                                                part->header_bytes, err);
        if (status == PT_OK)
            status = read_file(part, &file, offset, n, source->config->model.vocab_size,
                               tokens + done, err);
        if (part->file.descriptor < 0)
            pt_file_close(&file);
        PT_TRY(status);
        done += n;
    }
    return PT_OK;
}

pt_status pt_source_find_sequence(const pt_source *source, int64_t sequence, int64_t *token,
                                  pt_error *err)
{
    *token = source->n_tokens;
    if (sequence == source->n_sequences)
        return PT_OK;
    const pt_source_part *part = source->parts;
    for (; sequence >= part->n_sequences; part++)
        sequence -= part->n_sequences;
    PT_TRY(pt_token_files_find_sequence(part, sequence, token, err));
    *token += part->first_token;
    return PT_OK;
}
