/* The files that a run holds in memory, and writes into each of its checkpoints. */
#pragma once

#include "checkpoint/format/reader.h"

typedef struct {
    const char *name;
    const void *data;
    int64_t bytes;
} pt_asset;

typedef struct {
    pt_asset *items;
    int count;
} pt_assets;

/* Returns the file of that name, or NULL. */
const pt_asset *pt_assets_find(const pt_assets *assets, const char *name);

/* Adds a file, in place of any of the same name. Its name and data are borrowed. */
void pt_assets_put(pt_assets *assets, pt_arena *arena, pt_asset asset);

/* Reads the checkpoint's files whose names start with `prefix` whole into `arena`. */
pt_status pt_assets_read(pt_assets *out, pt_arena *arena, pt_reader *reader, const char *prefix,
                         pt_error *err);
