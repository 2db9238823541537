#include "checkpoint/foreign/assets.h"

#include "base/count.h"
#include "base/text.h"
#include "checkpoint/foreign/hf_extras.h"
#include "checkpoint/foreign/hf_folder.h"
#include "checkpoint/foreign/hf_predictors.h"

/* Assets stay in memory, and go into every checkpoint. The largest tokenizers take some 40 MiB. */
enum { MOST_BYTES = 256 << 20, MOST_FILES = 1024 };

/* A checkpoint is one flat folder, and its manifest takes only plain names. */
static const char *asset_name(pt_arena *arena, const char *path)
{
    return pt_arena_printf(arena, PT_IMPORTED_PREFIX "%s", pt_text_escape(arena, path, "/\"\\"));
}

const char *pt_asset_path(pt_arena *arena, const char *name)
{
    size_t prefix = strlen(PT_IMPORTED_PREFIX);
    if (strncmp(name, PT_IMPORTED_PREFIX, prefix) != 0)
        return NULL;
    const char *path = pt_text_unescape(arena, name + prefix);
    return path && pt_hf_folder_contains(arena, path) ? path : NULL;
}

const pt_asset *pt_assets_at(const pt_assets *assets, pt_arena *arena, const char *path)
{
    return pt_assets_find(assets, asset_name(arena, path));
}

void pt_assets_set(pt_assets *assets, pt_arena *arena, const char *path, const void *data,
                   int64_t bytes)
{
    pt_assets_put(assets, arena,
                  (pt_asset){.name = asset_name(arena, path), .data = data, .bytes = bytes});
}

pt_status pt_assets_set_from(pt_assets *assets, pt_arena *arena, const char *path,
                             const char *source, pt_error *err)
{
    pt_file file;
    PT_TRY(pt_file_open(&file, source, err));
    void *data = PT_NEW(arena, char, file.bytes);
    pt_assets_set(assets, arena, path, data, file.bytes);
    pt_status status = pt_file_read(&file, 0, file.bytes, data, err);
    pt_file_close(&file);
    return status;
}

pt_tokenizer pt_assets_tokenizer(const pt_assets *assets, pt_arena *arena, const char *where)
{
    pt_tokenizer tokenizer = {.where = where};
    for (pt_tokenizer_file file = 0; file < PT_TOKENIZER_FILE_COUNT; file++) {
        const pt_asset *asset = pt_assets_at(assets, arena, pt_tokenizer_file_names[file]);
        tokenizer.files[file].data = asset ? asset->data : NULL;
        tokenizer.files[file].bytes = asset ? asset->bytes : 0;
    }
    return tokenizer;
}

pt_status pt_assets_of_base(pt_assets *out, pt_arena *arena, const pt_config *config, pt_error *err)
{
    *out = (pt_assets){0};
    const char *folder = config->checkpoint.pretrained_checkpoint, *first_left_out = NULL;
    pt_hf_extras extras = pt_hf_extras_list(arena, config);
    int64_t bytes = 0;
    for (const pt_hf_extra *file = extras.items; file != extras.items + extras.count; file++) {
        const char *name = asset_name(arena, file->path);
        const char *path = pt_arena_printf(arena, "%s/%s", folder, file->path);
        if (out->count < MOST_FILES && file->bytes <= MOST_BYTES - bytes &&
            strlen(name) <= NAME_MAX) {
            PT_TRY(pt_assets_set_from(out, arena, file->path, path, err));
            bytes += file->bytes;
        } else if (!first_left_out) {
            first_left_out = path;
        }
    }
    if (first_left_out)
        fprintf(stderr,
                "ptrain: warning: an export will lack %d of the model's files, such as \"%s\". A "
                "checkpoint carries up to %d of them, and %s.\n",
                extras.count - out->count, first_left_out, MOST_FILES,
                pt_text_bytes(MOST_BYTES).text);
    return pt_hf_predictors_pack(out, arena, config, folder, err);
}

pt_status pt_assets_of_checkpoint(pt_assets *out, pt_arena *arena, const pt_config *config,
                                  pt_reader *reader, pt_error *err)
{
    *out = (pt_assets){0};
    for (int64_t index = 0; index < reader->manifest.n_files; index++) {
        const pt_saved_file *file = &reader->manifest.files[index];
        const char *path = pt_asset_path(arena, file->name);
        if (!path)
            continue;
        void *data = PT_NEW(arena, char, file->bytes);
        pt_assets_set(out, arena, path, data, file->bytes);
        PT_TRY(pt_reader_read_bytes(reader, index, 0, file->bytes, data, err));
    }
    return pt_hf_predictors_inherit(out, arena, config, reader, err);
}
