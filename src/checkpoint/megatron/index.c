#include "checkpoint/megatron/index.h"

#include <stdlib.h>

#include "base/count.h"
#include "base/text.h"

#define MOST_ELEMENTS 0x1p44

static int by_name(const void *a, const void *b)
{
    return strcmp(((const pt_torch_entry *)a)->name, ((const pt_torch_entry *)b)->name);
}

static int by_offsets(const void *a, const void *b)
{
    const int64_t *x = ((const pt_torch_chunk *)a)->offsets;
    const int64_t *y = ((const pt_torch_chunk *)b)->offsets;
    for (int i = 0; i < PT_TORCH_DIMS; i++)
        if (x[i] != y[i])
            return x[i] < y[i] ? -1 : 1;
    return 0;
}

pt_torch_entry *pt_torch_index_find(const pt_torch_index *index, const char *name)
{
    return bsearch(&(pt_torch_entry){.name = name}, index->entries, (size_t)index->count,
                   sizeof *index->entries, by_name);
}

static bool read_chunk(pt_torch_chunk *out, const pt_torch_entry *entry, const pt_py *chunk)
{
    bool fits = pt_torch_dims(out->offsets, pt_py_field(chunk, "offsets"), 0) == entry->n_dims &&
                pt_torch_dims(out->sizes, pt_py_field(chunk, "sizes"), 1) == entry->n_dims;
    for (int i = 0; i < PT_TORCH_DIMS; i++)
        fits &= out->offsets[i] + out->sizes[i] <= entry->sizes[i];
    return fits;
}

static void read_type(pt_torch_entry *out, pt_arena *arena, const pt_py *properties)
{
    const pt_py *type = pt_py_item(pt_py_part_of(properties, PT_PY_STATE), 0);
    out->is_bf16 = pt_py_is(type, "bfloat16");
    if (out->is_bf16 || pt_py_is(type, "float32") || pt_py_is(type, "float16"))
        return;
    out->type = type && type->kind == PT_PY_GLOBAL
                    ? pt_arena_printf(arena, "%.*s", (int)pt_min(type->count, 32), type->text)
                    : "an unknown type";
}

/* `n_left` counts down the chunks that the index may still list. */
static pt_status read_entry(pt_torch_entry *out, pt_arena *arena, const pt_py *metadata,
                            int64_t *n_left, pt_error *err)
{
    const pt_py *chunks = pt_py_field(metadata, "chunks");
    bool is_tensor = chunks && chunks->kind == PT_PY_LIST;
    int count = is_tensor ? chunks->count : 1;
    if ((*n_left -= count) < 0)
        return pt_fail(err, PT_ERR_INPUT, "it lists more chunks than it gives places for");
    out->chunks = PT_NEW(arena, pt_torch_chunk, count);
    out->n_dims = is_tensor ? pt_torch_dims(out->sizes, pt_py_field(metadata, "size"), 1) : -1;
    out->n_chunks = !is_tensor;
    if (!is_tensor)
        return PT_OK;
    /* Flattened state has a further dimension, which must not keep the weights from loading. */
    if (out->n_dims < 0 && strstr(out->name, "optimizer."))
        return PT_OK;
    double n_elements = 1, n_tiled = 0;
    for (int i = 0; i < PT_TORCH_DIMS; i++)
        n_elements *= (double)pt_max(out->sizes[i], 1);
    if (out->n_dims < 0 || n_elements > MOST_ELEMENTS)
        return pt_fail(err, PT_ERR_INPUT, "%s has no shape of up to %d dimensions and 2^44 values",
                       out->name, PT_TORCH_DIMS);
    read_type(out, arena, pt_py_field(metadata, "properties"));
    for (; out->n_chunks < count; out->n_chunks++) {
        pt_torch_chunk *chunk = &out->chunks[out->n_chunks];
        if (!read_chunk(chunk, out, chunks->items[out->n_chunks]))
            return pt_fail(err, PT_ERR_INPUT, "a chunk of %s lies outside it", out->name);
        n_tiled += (double)pt_torch_elements(chunk->sizes);
        out->deepest = pt_max(out->deepest, chunk->sizes[0]);
    }
    qsort(out->chunks, (size_t)count, sizeof *out->chunks, by_offsets);
    /* The optimizer's flat buckets leave out their padding. */
    if (n_tiled != (double)pt_torch_elements(out->sizes) && !strstr(out->name, ".dp_group_idx_"))
        return pt_fail(err, PT_ERR_INPUT, "the chunks of %s do not cover it once", out->name);
    return PT_OK;
}

static pt_status place_chunk(const pt_torch_index *index, pt_arena *arena, pt_arena *scratch,
                             const pt_py *key, const pt_py *place, pt_error *err)
{
    const char *name = pt_py_text(scratch, pt_py_field(key, "fqn"));
    const pt_torch_entry *entry = name ? pt_torch_index_find(index, name) : NULL;
    if (entry && entry->n_dims < 0 && !entry->n_chunks)
        return PT_OK;
    pt_torch_chunk wanted = {0};
    pt_torch_dims(wanted.offsets, pt_py_field(key, "offset"), 0);
    pt_torch_chunk *chunk =
        entry ? bsearch(&wanted, entry->chunks, (size_t)entry->n_chunks, sizeof wanted, by_offsets)
              : NULL;
    if (!chunk)
        return pt_fail(err, PT_ERR_INPUT, "it places a chunk that it does not list");
    chunk->file = pt_py_text(arena, pt_py_field(place, "relative_path"));
    chunk->offset_bytes = pt_py_count(pt_py_field(place, "offset"));
    chunk->bytes = pt_py_count(pt_py_field(place, "length"));
    if (!chunk->file || strchr(chunk->file, '/') || chunk->offset_bytes < 0 || chunk->bytes < 0)
        return pt_fail(err, PT_ERR_INPUT, "a chunk of %s lies in no file of its folder", name);
    if (pt_py_item(pt_py_field(place, "transform_descriptors"), 0))
        return pt_fail(err, PT_ERR_INPUT, "%s is compressed or encrypted", name);
    return PT_OK;
}

static pt_status read_index(pt_torch_index *out, pt_arena *arena, pt_arena *scratch,
                            const pt_py *root, pt_error *err)
{
    const pt_py *listed = pt_py_field(root, "state_dict_metadata");
    const pt_py *places = pt_py_field(root, "storage_data");
    if (!listed || !places || listed->kind != PT_PY_DICT || places->kind != PT_PY_DICT)
        return pt_fail(err, PT_ERR_INPUT, "it is no index of a distributed checkpoint");
    int64_t n_left = places->count / 2;
    if (n_left > PT_TORCH_MOST_CHUNKS || listed->count / 2 > PT_TORCH_MOST_CHUNKS)
        return pt_fail(err, PT_ERR_INPUT, "it has over %s chunks",
                       pt_text_count(PT_TORCH_MOST_CHUNKS).text);
    out->count = listed->count / 2;
    out->entries = PT_NEW(arena, pt_torch_entry, out->count);
    for (int64_t i = 0; i < out->count; i++) {
        if (!(out->entries[i].name = pt_py_text(arena, listed->items[2 * i])))
            return pt_fail(err, PT_ERR_INPUT, "an entry has no name");
        PT_TRY(read_entry(&out->entries[i], arena, listed->items[2 * i + 1], &n_left, err));
    }
    qsort(out->entries, (size_t)out->count, sizeof *out->entries, by_name);
    for (int i = 0; i < places->count; i += 2)
        PT_TRY(place_chunk(out, arena, scratch, places->items[i], places->items[i + 1], err));
    for (const pt_torch_entry *entry = out->entries; entry < out->entries + out->count; entry++)
        for (int i = 0; i < entry->n_chunks; i++)
            if (!entry->chunks[i].file)
                return pt_fail(err, PT_ERR_INPUT, "a chunk of %s has no place", entry->name);
    return PT_OK;
}

static pt_status read_file(pt_torch_index *out, pt_arena *arena, pt_arena *scratch,
                           const pt_file *file, pt_error *err)
{
    if (file->bytes > PT_PICKLE_MOST_BYTES)
        return pt_fail(err, PT_ERR_INPUT, "it is over %s",
                       pt_text_bytes(PT_PICKLE_MOST_BYTES).text);
    uint8_t *data = PT_NEW(scratch, uint8_t, file->bytes);
    PT_TRY(pt_file_read(file, 0, file->bytes, data, err));
    const pt_py *root;
    PT_TRY(pt_pickle_read(&root, scratch, data, file->bytes, err));
    return read_index(out, arena, scratch, root, err);
}

pt_status pt_torch_index_read(pt_torch_index *out, pt_arena *arena, const char *path, pt_error *err)
{
    pt_file file;
    if (pt_file_open(&file, path, err) != PT_OK)
        return pt_file_is_empty_or_missing(path) ? PT_ERR_INPUT : PT_ERR_RUN;
    pt_arena scratch = {0};
    pt_status status = read_file(out, arena, &scratch, &file, err);
    if (status != PT_OK)
        pt_error_context(err, "\"%s\" is damaged", path);
    pt_arena_free(&scratch);
    pt_file_close(&file);
    return status;
}
