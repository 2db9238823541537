/* Writes a draft of a checkpoint: each rank its own shard, and then one rank the manifest. They
 * tell each other nothing but through the draft's folder. */
#pragma once

#include <stdatomic.h>

#include "checkpoint/format/manifest.h"

/* A box of an array. `pieces` is unused. */
typedef struct {
    pt_saved_array array;
    pt_box box;
} pt_shard_entry;

/* Writes elements [first, first + count) of an entry's box, in its array's type. */
typedef void pt_shard_source(const void *context, int64_t entry, pt_range elements, void *out);

typedef struct {
    int number;
    const pt_shard_entry *entries; /* Those in fp32 first, so that none straddles a block. */
    int64_t n_entries;
    pt_shard_source *source;
    const void *context;
} pt_shard;

/* Refuses weights that are not finite, so that they never replace a good checkpoint. Fails without
 * a message once `cancelled` is set. */
pt_status pt_shard_write(const char *draft, const pt_shard *shard, const atomic_bool *cancelled,
                         pt_error *err);

/* How many shards are durable. */
int pt_shards_written(const char *draft);

/* A small file that is carried from checkpoint to checkpoint. */
typedef struct {
    const char *name;
    const void *data;
    int64_t bytes;
} pt_asset;

/* Makes the draft whole and durable, once all its shards are written. `head` has the progress and
 * the records. */
pt_status pt_draft_finish(const char *draft, int n_shards, pt_manifest head, const pt_asset *assets,
                          int n_assets, pt_error *err);
