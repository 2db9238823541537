#include "data/tokenizers/corpus_tokenizers.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/json.h"
#include "base/text.h"
#include "data/listing.h"
#include "data/source.h"
#include "data/text_check.h"

/* PREFIX.meta.json is one JSON object. Its first line has this opening and a summary, and its
 * second the tokenizer's files. Another tool's file of that name is ignored. */
#define OPENING "{\"ptrain_corpus\": "

static pt_status refuse_record(const char *path, pt_error *err)
{
    return pt_fail(err, PT_ERR_INPUT,
                   "\"%s\" is damaged, or from a newer ptrain-tokenize. Copy it again; or remove "
                   "it, to train without a check of the tokenizer.",
                   path);
}

/* Leaves `*out` NULL for a file that ptrain-tokenize did not write. */
static pt_status read_summary(json_t **out, const char *path, pt_error *err)
{
    struct stat info;
    if (stat(path, &info) == 0 && info.st_size == 0)
        return PT_OK;
    pt_mapping text;
    PT_TRY(pt_file_map(&text, path, err));
    size_t skipped = strlen(OPENING);
    bool is_record = (size_t)text.bytes > skipped && memcmp(text.data, OPENING, skipped) == 0;
    *out = is_record ? json_loadb((const char *)text.data + skipped, (size_t)text.bytes - skipped,
                                  JSON_DISABLE_EOF_CHECK, NULL)
                     : NULL;
    /* A JSON formatter may have rewritten the file on many lines. */
    if (!is_record && memmem(text.data, (size_t)text.bytes, "\"ptrain_corpus\"", 15)) {
        json_t *root = pt_json_parse(text.data, (size_t)text.bytes, 0, &(json_error_t){0});
        *out = json_incref(json_object_get(root, "ptrain_corpus"));
        json_decref(root);
        is_record = true;
    }
    pt_file_unmap(&text);
    return is_record && !*out ? refuse_record(path, err) : PT_OK;
}

static void note_use(pt_corpus_tokenizer *t, pt_arena *arena, int64_t id)
{
    for (int i = 0; i < t->n_used; i++)
        if (t->used_ids[i] == id)
            return;
    *PT_PUSH(arena, t->used_ids, t->n_used) = id;
}

static pt_status add_summary(pt_corpus_tokenizers *all, pt_arena *arena, const pt_source_part *part,
                             const char *path, json_t *summary, pt_error *err)
{
    json_int_t version, n_tokens, eod_id, pad_id;
    const char *digest;
    json_t *used;
    if (json_unpack(summary, "{sI sI ss sI sI so}", "version", &version, "tokens", &n_tokens,
                    "tokenizer", &digest, "eod_id", &eod_id, "pad_id", &pad_id, "added_ids",
                    &used) ||
        version != 1)
        return refuse_record(path, err);
    if (n_tokens != part->n_tokens)
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" is the record of a corpus of %s tokens, but \"%s\" has %s. If "
                       "another tool has written the pair since, remove the record.",
                       path, pt_text_count(n_tokens).text, part->file.path,
                       pt_text_count(part->n_tokens).text);
    int i = 0;
    while (i < all->count &&
           (strcmp(all->items[i].digest, digest) != 0 || all->items[i].eod_id != eod_id))
        i++;
    if (i == all->count)
        *PT_PUSH(arena, all->items, all->count) =
            (pt_corpus_tokenizer){.path = path,
                                  .digest = pt_arena_printf(arena, "%s", digest),
                                  .eod_id = eod_id,
                                  .pad_id = pad_id};
    for (size_t k = 0; k < json_array_size(used); k++)
        note_use(&all->items[i], arena, json_integer_value(json_array_get(used, k)));
    return PT_OK;
}

static pt_status read_record(pt_corpus_tokenizers *all, pt_arena *arena, const pt_source_part *part,
                             pt_error *err)
{
    const char *path = pt_listing_partner(arena, part->file.path, ".bin", ".meta.json");
    json_t *summary = NULL;
    if (path)
        PT_TRY(read_summary(&summary, path, err));
    pt_status status = summary ? add_summary(all, arena, part, path, summary, err) : PT_OK;
    json_decref(summary);
    return status;
}

pt_status pt_corpus_tokenizers_read(pt_corpus_tokenizers *out, pt_arena *arena,
                                    const pt_source *sources, int n_sources, pt_error *err)
{
    *out = (pt_corpus_tokenizers){.config = sources->config};
    for (const pt_source *s = sources; s != sources + n_sources; s++) {
        if (s->content.is_text)
            out->text_path = s->path;
        else if (s->path)
            out->has_tokens = true;
        for (int64_t i = 0; i < s->n_parts; i++)
            if (s->parts[i].format == PT_PAIR_PART)
                PT_TRY(read_record(out, arena, &s->parts[i], err));
    }
    return PT_OK;
}

pt_status pt_corpus_tokenizer_load(pt_tokenizer *out, pt_arena *arena,
                                   const pt_corpus_tokenizer *recorded, pt_error *err)
{
    *out = (pt_tokenizer){.where = recorded->path};
    pt_mapping text;
    PT_TRY(pt_file_map(&text, recorded->path, err));
    json_t *root = pt_json_parse(text.data, (size_t)text.bytes, 0, &(json_error_t){0});
    pt_file_unmap(&text);
    for (int i = 0; i < PT_TOKENIZER_FILE_COUNT; i++) {
        const json_t *file =
            json_object_get(json_object_get(root, "files"), pt_tokenizer_file_names[i]);
        if (!json_is_string(file))
            continue;
        out->files[i].data = pt_arena_printf(arena, "%s", json_string_value(file));
        out->files[i].bytes = (int64_t)json_string_length(file);
    }
    json_decref(root);
    return out->files[PT_TOKENIZER_JSON].data ? PT_OK : refuse_record(recorded->path, err);
}

static pt_status check_one(const pt_corpus_tokenizer *recorded, const pt_tokenizer *model,
                           pt_error *err)
{
    pt_arena arena = {0};
    pt_tokenizer corpus;
    pt_error cause;
    pt_status status = pt_corpus_tokenizer_load(&corpus, &arena, recorded, err);
    if (status == PT_OK &&
        pt_tokenizer_compare(&corpus, recorded->used_ids, recorded->n_used, model, &cause) != PT_OK)
        status = pt_fail(
            err, PT_ERR_INPUT,
            "the corpus was made with the tokenizer in \"%s\", which is not the one in "
            "\"%s\": %s. Tokenise all the data with the model's own tokenizer; name one that "
            "only adds tokens in tokenizer.tokenizer_model; or set "
            "dataset.allow_other_tokenizer=true.",
            recorded->path, model->where, cause.message);
    pt_arena_free(&arena);
    return status;
}

pt_status pt_corpus_tokenizers_check(const pt_corpus_tokenizers *all, const pt_tokenizer *model,
                                     pt_error *err)
{
    const pt_dataset_config *settings = &all->config->dataset;
    if (all->text_path && !settings->byte_tokens)
        return pt_text_check_refuse_bytes(all->text_path, model->where, err);
    for (int i = 0; i < all->count && !settings->allow_other_tokenizer; i++)
        if (all->items[i].path != model->where)
            PT_TRY(check_one(&all->items[i], model, err));
    return PT_OK;
}

static pt_status settle(const pt_corpus_tokenizers *all, pt_arena *arena, int64_t *pad_id,
                        pt_error *err)
{
    const char *folders[] = {all->config->tokenizer.tokenizer_model,
                             all->config->checkpoint.pretrained_checkpoint};
    bool is_checked = false;
    pt_tokenizer model = {0};
    for (int i = 0; i < 2; i++) {
        if (!folders[i])
            continue;
        pt_tokenizer named = model;
        PT_TRY(pt_tokenizer_of_folder(&model, arena, folders[i], err));
        if (pt_tokenizer_has_vocabulary(&model) && !pt_tokenizer_extends(&named, &model)) {
            PT_TRY(pt_corpus_tokenizers_check(all, &model, err));
            is_checked = true;
        }
        if (*pad_id < 0)
            *pad_id = pt_tokenizer_pad_id(&model);
    }
    if (*pad_id < 0 && all->count > 0 &&
        !(is_checked && all->config->dataset.allow_other_tokenizer))
        *pad_id = all->items->pad_id;
    if (is_checked || all->count == 0 || (all->count == 1 && !all->text_path))
        return PT_OK;
    PT_TRY(pt_corpus_tokenizer_load(&model, arena, all->items, err));
    return pt_corpus_tokenizers_check(all, &model, err);
}

pt_status pt_corpus_tokenizers_settle(const pt_corpus_tokenizers *all, int64_t *pad_id,
                                      pt_error *err)
{
    *pad_id = -1;
    pt_arena arena = {0};
    pt_status status = all->has_tokens ? settle(all, &arena, pad_id, err) : PT_OK;
    pt_arena_free(&arena);
    return status;
}
