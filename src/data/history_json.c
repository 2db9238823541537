/* Writes a history as JSON, and reads it back. */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/history.h"

/* A source can have many thousand files, so their fingerprints share one string, with three numbers
 * for each. */
enum { HEX_DIGITS = 16, FILE_DIGITS = 3 * HEX_DIGITS };

#define SOURCE_FORM "{so sb ss s[IIII] sI sb sI sI}"

static json_t *write_source(pt_arena *arena, const pt_source_cut *s)
{
    char *files = PT_NEW(arena, char, FILE_DIGITS * s->content.n_files + 1);
    for (int64_t i = 0; i < s->content.n_files; i++) {
        pt_file_fingerprint file = s->content.files[i];
        snprintf(files + FILE_DIGITS * i, FILE_DIGITS + 1,
                 "%016" PRIx64 "%016" PRIx64 "%016" PRIx64, (uint64_t)file.n_tokens, file.start,
                 file.whole);
    }
    json_t *path = s->path ? json_string(s->path) : json_null();
    if (!path) /* JSON holds only UTF-8. */
        path = json_string(pt_text_visible(arena, s->path));
    return json_pack(SOURCE_FORM, "path", path, "is_text", s->content.is_text, "files", files,
                     "bounds", (json_int_t)s->bounds[0], (json_int_t)s->bounds[1],
                     (json_int_t)s->bounds[2], (json_int_t)s->bounds[3], "seq_length",
                     (json_int_t)s->seq_length, "shuffle", s->shuffle, "seed", (json_int_t)s->seed,
                     "stream", (json_int_t)s->stream);
}

static void append_triple(json_t *list, json_int_t a, json_int_t b, json_int_t c)
{
    json_array_append_new(list, json_pack("[III]", a, b, c));
}

static json_t *write_blend(const pt_blend_phase *blend)
{
    json_t *terms = json_array();
    for (const pt_blend_term *t = blend->terms; t != blend->terms + blend->count; t++)
        append_triple(terms, t->source, t->weight, t->position);
    return json_pack("{sI sb so}", "first_sample", (json_int_t)blend->first_sample, "by_size",
                     blend->is_by_size, "terms", terms);
}

#define EPOCHS_FORM "{sI s[II] sI sI ss sb sI sb}"

static json_t *write_epochs(pt_arena *arena, const pt_epoch_phase *p)
{
    return json_pack(EPOCHS_FORM, "first_sample", (json_int_t)p->first_sample, "start",
                     (json_int_t)p->start.epoch, (json_int_t)p->start.position, "batch_size",
                     (json_int_t)p->batch_size, "examples", (json_int_t)p->n_examples, "content",
                     pt_arena_printf(arena, "%016" PRIx64, p->content), "shuffle", p->shuffle,
                     "seed", (json_int_t)p->seed, "drop_last", p->drop_last);
}

const char *pt_data_history_write(pt_arena *arena, const pt_data_history *h)
{
    json_t *sources = json_array(), *blends = json_array(), *batches = json_array();
    for (int i = 0; i < h->n_sources; i++)
        json_array_append_new(sources, write_source(arena, &h->sources[i]));
    for (int i = 0; i < h->n_blends; i++)
        json_array_append_new(blends, write_blend(&h->blends[i]));
    for (const pt_batch_phase *b = h->batches; b != h->batches + h->n_batches; b++)
        append_triple(batches, b->iteration, b->consumed_samples, b->size);
    json_t *root = json_pack("{so so so sI}", "sources", sources, "blends", blends, "batches",
                             batches, "pad_id", (json_int_t)h->pad_id);
    if (h->n_epoch_phases)
        json_object_set_new(root, "epochs", json_array());
    for (int i = 0; i < h->n_epoch_phases; i++)
        json_array_append_new(json_object_get(root, "epochs"), write_epochs(arena, &h->epochs[i]));
    size_t bytes = json_dumpb(root, NULL, 0, 0);
    char *text = PT_NEW(arena, char, bytes + 1);
    json_dumpb(root, text, bytes, 0);
    json_decref(root);
    return text;
}

/* Counts are bounded, so that sums of a few cannot overflow. */
static bool is_count(int64_t value)
{
    return value >= 0 && value < INT64_C(1) << 56;
}

static uint64_t read_hex(const char *digits, int64_t index)
{
    char one[HEX_DIGITS + 1] = "";
    return strtoull(memcpy(one, digits + HEX_DIGITS * index, HEX_DIGITS), NULL, 16);
}

static bool read_files(pt_fingerprint *out, pt_arena *arena, const char *digits, bool is_text)
{
    int64_t n_files = (int64_t)strlen(digits) / FILE_DIGITS, n_tokens = 0;
    pt_file_fingerprint *files = PT_NEW(arena, pt_file_fingerprint, n_files);
    for (int64_t i = 0; i < n_files; i++) {
        files[i] = (pt_file_fingerprint){.n_tokens = (int64_t)read_hex(digits, 3 * i),
                                         .start = read_hex(digits, 3 * i + 1),
                                         .whole = read_hex(digits, 3 * i + 2)};
        if (!is_count(files[i].n_tokens) || !is_count(n_tokens += files[i].n_tokens))
            return false;
    }
    *out = pt_fingerprint_of(files, n_files, is_text);
    return true;
}

static bool read_source(pt_source_cut *out, pt_arena *arena, json_t *entry)
{
    json_t *path;
    const char *files;
    int is_text, shuffle;
    json_int_t b[PT_SPLIT_COUNT + 1], length, seed, stream;
    if (json_unpack(entry, SOURCE_FORM, "path", &path, "is_text", &is_text, "files", &files,
                    "bounds", &b[0], &b[1], &b[2], &b[3], "seq_length", &length, "shuffle",
                    &shuffle, "seed", &seed, "stream", &stream))
        return false;
    *out = (pt_source_cut){.bounds = {b[0], b[1], b[2], b[3]},
                           .seq_length = length,
                           .seed = seed,
                           .stream = stream,
                           .shuffle = shuffle};
    if (json_is_string(path))
        out->path = pt_arena_printf(arena, "%s", json_string_value(path));
    return read_files(&out->content, arena, files, is_text) &&
           (out->path != NULL) == (out->content.n_files > 0) && length > 0 && length <= INT32_MAX &&
           b[0] == 0 && b[0] <= b[1] && b[1] <= b[2] && b[2] <= b[3] &&
           b[3] <= (out->path ? out->content.n_tokens : PT_MOCK_TOKENS);
}

static bool read_triple(json_t *entry, int64_t *a, int64_t *b, int64_t *c)
{
    json_int_t x, y, z;
    if (json_unpack(entry, "[III!]", &x, &y, &z))
        return false;
    *a = x, *b = y, *c = z;
    return is_count(x) && is_count(y) && is_count(z);
}

static bool read_blend(pt_data_history *h, pt_arena *arena, json_t *entry)
{
    json_int_t first;
    int is_by_size;
    json_t *terms, *term;
    if (json_unpack(entry, "{sI sb so}", "first_sample", &first, "by_size", &is_by_size, "terms",
                    &terms) ||
        !is_count(first) ||
        (h->n_blends ? first < h->blends[h->n_blends - 1].first_sample : first != 0))
        return false;
    pt_blend_phase *blend = PT_PUSH(arena, h->blends, h->n_blends);
    *blend = (pt_blend_phase){.first_sample = first, .is_by_size = is_by_size};
    int64_t total = 0;
    size_t index;
    json_array_foreach (terms, index, term) {
        pt_blend_term *t = PT_PUSH(arena, blend->terms, blend->count);
        if (!read_triple(term, &t->source, &t->weight, &t->position) || t->source >= h->n_sources ||
            !is_count(total += t->weight))
            return false;
        int64_t n_samples = pt_source_cut_samples(&h->sources[t->source], PT_TRAIN);
        if (is_by_size ? t->weight != n_samples : t->weight > 0 && n_samples == 0)
            return false;
    }
    pt_blend_phase_weigh(blend, arena);
    return total > 0;
}

static bool read_epochs(pt_data_history *h, pt_arena *arena, json_t *entry)
{
    json_int_t first, epoch, position, size, count, seed;
    const char *content;
    int shuffle, drop_last;
    if (json_unpack(entry, EPOCHS_FORM, "first_sample", &first, "start", &epoch, &position,
                    "batch_size", &size, "examples", &count, "content", &content, "shuffle",
                    &shuffle, "seed", &seed, "drop_last", &drop_last) ||
        (h->n_epoch_phases && first < h->epochs[h->n_epoch_phases - 1].first_sample))
        return false;
    *PT_PUSH(arena, h->epochs, h->n_epoch_phases) =
        (pt_epoch_phase){.first_sample = first,
                         .start = {.epoch = epoch, .position = position},
                         .batch_size = size,
                         .n_examples = count,
                         .seed = seed,
                         .content = strtoull(content, NULL, 16),
                         .shuffle = shuffle,
                         .drop_last = drop_last};
    return is_count(first) && is_count(epoch) && is_count(count) && count > 0 && position >= 0 &&
           position <= count && size > 0 && size <= INT32_MAX;
}

static bool read_history(pt_data_history *h, pt_arena *arena, json_t *root)
{
    size_t index;
    json_t *entry;
    json_array_foreach (json_object_get(root, "sources"), index, entry)
        if (!read_source(PT_PUSH(arena, h->sources, h->n_sources), arena, entry))
            return false;
    json_array_foreach (json_object_get(root, "blends"), index, entry)
        if (!read_blend(h, arena, entry))
            return false;
    json_array_foreach (json_object_get(root, "epochs"), index, entry)
        if (!read_epochs(h, arena, entry))
            return false;
    json_array_foreach (json_object_get(root, "batches"), index, entry) {
        pt_batch_phase *b = PT_PUSH(arena, h->batches, h->n_batches);
        if (!read_triple(entry, &b->iteration, &b->consumed_samples, &b->size) || b->size == 0 ||
            b->size > INT32_MAX)
            return false;
    }
    const json_t *pad_id = json_object_get(root, "pad_id");
    h->pad_id = json_integer_value(pad_id);
    return json_is_integer(pad_id) && (h->n_blends > 0) != (h->n_epoch_phases > 0) &&
           h->n_batches > 0;
}

pt_status pt_data_history_read(pt_data_history *out, pt_arena *arena, const char *text,
                               pt_error *err)
{
    *out = (pt_data_history){0};
    json_t *root = json_loads(text, 0, NULL);
    bool is_read = read_history(out, arena, root);
    json_decref(root);
    return is_read ? PT_OK : pt_fail(err, PT_ERR_INPUT, "its record of the data is impossible");
}
