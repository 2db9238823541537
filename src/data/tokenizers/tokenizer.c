#include "data/tokenizers/tokenizer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/count.h"
#include "base/file.h"
#include "base/json.h"
#include "base/random.h"

enum { MOST_TOKENS = 1 << 24 };

const char *const pt_tokenizer_file_names[PT_TOKENIZER_FILE_COUNT] = {
    [PT_TOKENIZER_JSON] = "tokenizer.json",
    [PT_TOKENIZER_CONFIG] = "tokenizer_config.json",
    [PT_SPECIAL_TOKENS_MAP] = "special_tokens_map.json",
    [PT_VOCAB_JSON] = "vocab.json",
    [PT_ADDED_TOKENS] = "added_tokens.json",
};

pt_status pt_tokenizer_of_folder(pt_tokenizer *out, pt_arena *arena, const char *folder,
                                 pt_error *err)
{
    *out = (pt_tokenizer){.where = folder};
    for (int i = 0; i < PT_TOKENIZER_FILE_COUNT; i++) {
        const char *path = pt_arena_printf(arena, "%s/%s", folder, pt_tokenizer_file_names[i]);
        if (!pt_file_exists(path))
            continue;
        pt_file file;
        PT_TRY(pt_file_open(&file, path, err));
        void *data = PT_NEW(arena, char, file.bytes);
        out->files[i].data = data;
        out->files[i].bytes = file.bytes;
        pt_status status = pt_file_read(&file, 0, file.bytes, data, err);
        pt_file_close(&file);
        PT_TRY(status);
    }
    return PT_OK;
}

bool pt_tokenizer_has_vocabulary(const pt_tokenizer *tokenizer)
{
    return tokenizer->files[PT_TOKENIZER_JSON].data || tokenizer->files[PT_VOCAB_JSON].data;
}

/* Numbers are read as reals, since model_max_length is often 10^30. */
static json_t *parse(const pt_tokenizer *t, pt_tokenizer_file file)
{
    return t->files[file].data
               ? pt_json_parse(t->files[file].data, (size_t)t->files[file].bytes,
                               JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &(json_error_t){0})
               : NULL;
}

/* A token is written as its text, or as an object with that content. */
static const char *text_of(const json_t *token)
{
    return json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);
}

typedef struct {
    const char **names; /* The names by id; NULL for an id that is not in use. */
    int64_t count;
} name_table;

static void set_name(name_table *table, pt_arena *arena, double id, const char *name)
{
    if (!name || !(id >= 0 && id < MOST_TOKENS))
        return;
    while (table->count <= (int64_t)id)
        *PT_PUSH(arena, table->names, table->count) = NULL;
    table->names[(int64_t)id] = name;
}

static const char *name_at(name_table table, int64_t id)
{
    return id >= 0 && id < table.count ? table.names[id] : NULL;
}

static int64_t id_of(name_table table, const char *name)
{
    for (int64_t id = 0; id < table.count; id++)
        if (table.names[id] && strcmp(table.names[id], name) == 0)
            return id;
    return -1;
}

/* Adds the names from an object of ids by name, or from a Unigram model's list of names and
 * scores. */
static void set_names(name_table *table, pt_arena *arena, json_t *vocab)
{
    const char *name;
    size_t index;
    json_t *entry;
    json_object_foreach (vocab, name, entry)
        set_name(table, arena, json_number_value(entry), name);
    json_array_foreach (vocab, index, entry)
        set_name(table, arena, (double)index, json_string_value(json_array_get(entry, 0)));
}

typedef struct {
    pt_arena arena;
    json_t *files[PT_TOKENIZER_FILE_COUNT]; /* These documents own the names. */
    name_table learnt, added;
    uint64_t merges; /* A hash of the merges; 0 if they are unknown. */
} vocabulary;

/* Hashes the merges in any order. Versions of the tokenizers library write a merge as "a b" or as a
 * pair, and order equal ranks differently. */
static uint64_t hash_merges(pt_arena *arena, const json_t *merges)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < json_array_size(merges); i++) {
        const json_t *merge = json_array_get(merges, i);
        const char *left = json_string_value(json_array_get(merge, 0));
        const char *right = json_string_value(json_array_get(merge, 1));
        const char *text =
            left && right ? pt_arena_printf(arena, "%s %s", left, right) : json_string_value(merge);
        sum += text ? pt_random_named(0, text) : 0;
    }
    return sum;
}

static void read_settings(vocabulary *v, const pt_tokenizer *t)
{
    static const pt_tokenizer_file small[] = {PT_TOKENIZER_CONFIG, PT_SPECIAL_TOKENS_MAP,
                                              PT_ADDED_TOKENS};
    for (int i = 0; i < PT_LENGTH(small); i++)
        v->files[small[i]] = parse(t, small[i]);
    set_names(&v->added, &v->arena, v->files[PT_ADDED_TOKENS]);
    const char *id;
    json_t *token;
    json_object_foreach (json_object_get(v->files[PT_TOKENIZER_CONFIG], "added_tokens_decoder"), id,
                         token)
        set_name(&v->added, &v->arena, strtod(id, NULL), text_of(token));
}

/* Reads the vocabulary and the merges. Their files have megabytes, so callers avoid this if they
 * can. */
static void read_definition(vocabulary *v, const pt_tokenizer *t)
{
    json_t *root = v->files[PT_TOKENIZER_JSON] = parse(t, PT_TOKENIZER_JSON), *token;
    const json_t *model = json_object_get(root, "model");
    if (!t->files[PT_TOKENIZER_JSON].data)
        v->files[PT_VOCAB_JSON] = parse(t, PT_VOCAB_JSON);
    set_names(&v->learnt, &v->arena,
              root ? json_object_get(model, "vocab") : v->files[PT_VOCAB_JSON]);
    v->merges = hash_merges(&v->arena, json_object_get(model, "merges"));
    size_t index;
    json_array_foreach (json_object_get(root, "added_tokens"), index, token)
        set_name(&v->added, &v->arena, json_number_value(json_object_get(token, "id")),
                 text_of(token));
}

static void free_vocabulary(vocabulary *v)
{
    for (int i = 0; i < PT_TOKENIZER_FILE_COUNT; i++)
        json_decref(v->files[i]);
    pt_arena_free(&v->arena);
}

static int64_t find_id(const vocabulary *v, const char *name)
{
    int64_t id = id_of(v->added, name);
    return id >= 0 ? id : id_of(v->learnt, name);
}

static bool has_text(const json_t *token, const char *name)
{
    return text_of(token) && strcmp(text_of(token), name) == 0;
}

/* Whether the settings have the token in a role other than padding, or in one of their lists. */
static bool is_special(const vocabulary *v, const char *name, bool searches_lists)
{
    bool found = false;
    for (int file = PT_TOKENIZER_CONFIG; file <= PT_SPECIAL_TOKENS_MAP; file++) {
        const char *key;
        json_t *value;
        json_object_foreach (v->files[file], key, value) {
            found |= pt_file_has_suffix(key, "_token") && strcmp(key, "pad_token") != 0 &&
                     has_text(value, name);
            for (size_t i = 0; searches_lists && i < json_array_size(value); i++)
                found |= has_text(json_array_get(value, i), name);
        }
    }
    return found;
}

/* In transformers special_tokens_map.json wins, unless tokenizer_config.json lists the added
 * tokens. */
static const char *pad_token(const vocabulary *v)
{
    const json_t *settings = v->files[PT_TOKENIZER_CONFIG];
    const char *newer = text_of(json_object_get(settings, "pad_token"));
    const char *older = text_of(json_object_get(v->files[PT_SPECIAL_TOKENS_MAP], "pad_token"));
    return newer && (!older || json_object_get(settings, "added_tokens_decoder")) ? newer : older;
}

int64_t pt_tokenizer_pad_id(const pt_tokenizer *tokenizer)
{
    vocabulary v = {0};
    read_settings(&v, tokenizer);
    const char *name = pad_token(&v);
    int64_t id = -1;
    if (name && !is_special(&v, name, false)) {
        if (find_id(&v, name) < 0)
            read_definition(&v, tokenizer);
        id = find_id(&v, name);
    }
    free_vocabulary(&v);
    return id;
}

static const char *meaning(const vocabulary *v, int64_t id)
{
    return name_at(v->added, id) ? name_at(v->added, id) : name_at(v->learnt, id);
}

static pt_status compare_token(const vocabulary *corpus, const vocabulary *model, int64_t id,
                               pt_error *err)
{
    const char *ours = meaning(corpus, id), *theirs = meaning(model, id);
    if (ours && theirs ? strcmp(ours, theirs) == 0 : !ours && !theirs)
        return PT_OK;
    /* transformers gives the next free id to a special token that only the settings name. */
    if (!theirs && find_id(model, ours) < 0 &&
        (is_special(model, ours, true) || (pad_token(model) && !strcmp(pad_token(model), ours))))
        return PT_OK;
    return pt_fail(err, PT_ERR_INPUT,
                   "token %" PRId64 " is %s%.80s%s in the first, and %s%.80s%s in the second", id,
                   ours ? "\"" : "", ours ? ours : "unknown", ours ? "\"" : "", theirs ? "\"" : "",
                   theirs ? theirs : "unknown", theirs ? "\"" : "");
}

static pt_status compare(const vocabulary *corpus, const int64_t *used_ids, int n_used,
                         const vocabulary *model, pt_error *err)
{
    if (corpus->learnt.count == 0 || model->learnt.count == 0)
        return pt_fail(err, PT_ERR_INPUT, "the vocabulary of the %s cannot be read",
                       corpus->learnt.count ? "second" : "first");
    for (int64_t id = 0; id < pt_max(corpus->learnt.count, model->learnt.count); id++) {
        bool is_spare = name_at(corpus->added, id) ||
                        (!name_at(corpus->learnt, id) && name_at(model->added, id));
        if (!is_spare)
            PT_TRY(compare_token(corpus, model, id, err));
    }
    for (int i = 0; i < n_used; i++)
        PT_TRY(compare_token(corpus, model, used_ids[i], err));
    if (model->files[PT_TOKENIZER_JSON] && corpus->merges != model->merges)
        return pt_fail(err, PT_ERR_INPUT, "they have the same tokens, but other merges");
    return PT_OK;
}

pt_status pt_tokenizer_compare(const pt_tokenizer *corpus, const int64_t *used_ids, int n_used,
                               const pt_tokenizer *model, pt_error *err)
{
    const void *ours = corpus->files[PT_TOKENIZER_JSON].data;
    const void *theirs = model->files[PT_TOKENIZER_JSON].data;
    int64_t bytes = corpus->files[PT_TOKENIZER_JSON].bytes;
    if (ours && theirs && bytes == model->files[PT_TOKENIZER_JSON].bytes &&
        memcmp(ours, theirs, (size_t)bytes) == 0)
        return PT_OK;
    vocabulary a = {0}, b = {0};
    read_definition(&a, corpus);
    read_settings(&b, model);
    read_definition(&b, model);
    pt_status status = compare(&a, used_ids, n_used, &b, err);
    free_vocabulary(&a);
    free_vocabulary(&b);
    return status;
}

static bool extends(const vocabulary *grown, const vocabulary *model)
{
    int64_t count = pt_max(model->learnt.count, model->added.count);
    bool is_kept = model->learnt.count > 0;
    for (int64_t id = 0; id < count && is_kept; id++) {
        const char *before = meaning(model, id), *now = meaning(grown, id);
        is_kept = !before || (now && strcmp(before, now) == 0) ||
                  (name_at(model->added, id) && name_at(grown->added, id));
    }
    return is_kept && pt_max(grown->learnt.count, grown->added.count) > count;
}

bool pt_tokenizer_extends(const pt_tokenizer *grown, const pt_tokenizer *model)
{
    if (!pt_tokenizer_has_vocabulary(grown) || !pt_tokenizer_has_vocabulary(model))
        return false;
    vocabulary a = {0}, b = {0};
    read_settings(&a, grown);
    read_definition(&a, grown);
    read_settings(&b, model);
    read_definition(&b, model);
    bool is_extension = extends(&a, &b);
    free_vocabulary(&a);
    free_vocabulary(&b);
    return is_extension;
}

pt_status pt_tokenizer_compare_sample(const json_t *sample, const pt_tokenizer *model,
                                      pt_error *err)
{
    vocabulary a = {0}, b = {0};
    size_t index;
    json_t *pair;
    json_array_foreach (sample, index, pair)
        set_name(&a.learnt, &a.arena, json_number_value(json_array_get(pair, 0)),
                 json_string_value(json_array_get(pair, 1)));
    read_settings(&b, model);
    read_definition(&b, model);
    pt_status status = PT_OK;
    for (int64_t id = 0; id < a.learnt.count && status == PT_OK; id++)
        status = name_at(a.learnt, id) ? compare_token(&a, &b, id, err) : PT_OK;
    free_vocabulary(&a);
    free_vocabulary(&b);
    return status;
}
