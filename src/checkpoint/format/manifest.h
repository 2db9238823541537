/* A checkpoint's index: where each range of each logical array lies, and the checksums of its
 * files. docs/formats.md describes the format. */
#pragma once

#include <jansson.h>

#include "base/arena.h"
#include "layout/tensor.h"

#define PT_MANIFEST "manifest.json"
#define PT_IMPORTED_PREFIX "imported." /* Of the files that came with a Hugging Face model. */

enum { PT_FORMAT_VERSION = 2, PT_CHECKED_BLOCK_BYTES = 1 << 20 };

/* All of a run's state that is no array. */
typedef struct {
    int64_t iteration, consumed_samples;     /* With skipped updates. */
    int64_t updates_done, scheduled_samples; /* Without. */
    pt_scaler scaler;
    int64_t evaluation_is_owed; /* 1 if a stop cut this update's validation short. */
    int64_t data_tokens;        /* That the sources held; 0 if the checkpoint does not say. */
    int64_t skipped_in_a_row;   /* The latest updates, of those that count against a run. */
} pt_progress;

/* What a key named for a run to begin from. All is 0 if it named nothing. */
typedef struct {
    uint64_t name, place; /* Hashes of the path: as it was written, and without links. */
    uint64_t id;          /* That run's, or a hash of an imported model's weights; 0 if unknown. */
    int64_t iteration;    /* -1 if unknown. */
    bool is_weights_alone;
} pt_run_source;

/* Which run wrote a checkpoint. All is 0 in format 1. */
typedef struct {
    uint64_t id;
    uint64_t former_id;   /* Of the checkpoints that it took over with its folder, or else `id`. */
    uint64_t home, inode; /* Of that folder: the hash of its path, and its number. */
    pt_run_source load, base; /* checkpoint.load, and checkpoint.pretrained_checkpoint. */
} pt_run_identity;

typedef struct {
    const char *name;
    int64_t bytes;
    uint64_t *checksums; /* Of each block. */
} pt_saved_file;

/* The box's elements lie in a file without gaps. */
typedef struct {
    int64_t file, offset_bytes;
    pt_box box;
} pt_saved_piece;

/* A tensor's master weights have the tensor's own name, and its other arrays a suffix after ':'. */
typedef struct {
    const char *name;
    pt_dtype dtype; /* fp32, bf16 or fp16. */
    int64_t rows, cols;
    pt_saved_piece *pieces;
    int64_t n_pieces;
} pt_saved_array;

typedef struct {
    pt_progress progress;
    pt_run_identity run;
    /* JSON, of pt_record_of(). The second is an earlier run's, if its schedule is in force. */
    const char *record, *schedule_record;
    const char *data_record; /* JSON, of where each source is. NULL in format 1. */
    pt_saved_file *files;
    pt_saved_array *arrays; /* By name, once it has been read or sorted. */
    int64_t n_files, n_arrays;
} pt_manifest;

uint64_t pt_checksum(const void *data, int64_t bytes);

/* Sorts the arrays, and joins those of one name. */
void pt_manifest_sort(pt_manifest *manifest, pt_arena *arena);

/* NULL if there is none. */
const pt_saved_array *pt_manifest_find(const pt_manifest *manifest, const char *name);

/* As text; NULL for what is no object. */
const char *pt_manifest_record(pt_arena *arena, const json_t *record);

/* NULL if the host has no memory for it. */
const char *pt_manifest_text(pt_arena *arena, const pt_manifest *manifest);

/* Sets *is_newer, and fails, if a later ptrain wrote it. Any other PT_ERR_INPUT is damage.
 * A file that is there and cannot be opened or read is PT_ERR_RUN. */
pt_status pt_manifest_read(pt_manifest *out, pt_arena *arena, const char *path, bool *is_newer,
                           pt_error *err);
