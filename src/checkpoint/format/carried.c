#include "checkpoint/format/carried.h"

#include <string.h>

const pt_asset *pt_assets_find(const pt_assets *assets, const char *name)
{
    for (int i = 0; i < assets->count; i++)
        if (strcmp(assets->items[i].name, name) == 0)
            return &assets->items[i];
    return NULL;
}

void pt_assets_put(pt_assets *assets, pt_arena *arena, pt_asset asset)
{
    const pt_asset *old = pt_assets_find(assets, asset.name);
    if (old)
        assets->items[old - assets->items] = asset;
    else
        *PT_PUSH(arena, assets->items, assets->count) = asset;
}

pt_status pt_assets_read(pt_assets *out, pt_arena *arena, pt_reader *reader, const char *prefix,
                         pt_error *err)
{
    *out = (pt_assets){0};
    for (int64_t index = 0; index < reader->manifest.n_files; index++) {
        const pt_saved_file *file = &reader->manifest.files[index];
        if (strncmp(file->name, prefix, strlen(prefix)) != 0)
            continue;
        void *data = PT_NEW(arena, char, file->bytes);
        PT_TRY(pt_reader_read_bytes(reader, index, 0, file->bytes, data, err));
        *PT_PUSH(arena, out->items, out->count) = (pt_asset){
            .name = pt_arena_printf(arena, "%s", file->name), .data = data, .bytes = file->bytes};
    }
    return PT_OK;
}
