/* The files of an imported model that training does not outdate. Every checkpoint carries them, so
 * that an export needs nothing else. */
#pragma once

#include "checkpoint/format/reader.h"
#include "checkpoint/format/writer.h"
#include "data/tokenizers/tokenizer.h"

/* These read the assets whole into `arena`. The first takes those of
 * checkpoint.pretrained_checkpoint, and warns of any that it has to leave out. */
pt_status pt_assets_of_base(pt_assets *out, pt_arena *arena, const pt_config *config,
                            pt_error *err);
pt_status pt_assets_of_checkpoint(pt_assets *out, pt_arena *arena, const pt_config *config,
                                  pt_reader *reader, pt_error *err);

/* Returns the path that the checkpoint's file of that name had within the model's folder, or NULL
 * if the file is no asset. */
const char *pt_asset_path(pt_arena *arena, const char *name);

/* These three name an asset by that path. Setting replaces any, and borrows `data`. */
const pt_asset *pt_assets_at(const pt_assets *assets, pt_arena *arena, const char *path);
void pt_assets_set(pt_assets *assets, pt_arena *arena, const char *path, const void *data,
                   int64_t bytes);
pt_status pt_assets_set_from(pt_assets *assets, pt_arena *arena, const char *path,
                             const char *source, pt_error *err);

/* The tokenizer among the assets, which it borrows. */
pt_tokenizer pt_assets_tokenizer(const pt_assets *assets, pt_arena *arena, const char *where);
