/* Reads any part of a checkpoint's arrays, and verifies the checksum of every byte that it returns.
 * A reader serves one thread. Besides the manifest, it keeps one block in memory. */
#pragma once

#include <limits.h>

#include "base/file.h"
#include "checkpoint/format/manifest.h"
#include "checkpoint/megatron/megatron.h"

typedef struct {
    const char *folder;
    pt_manifest manifest;
    const pt_config *config;   /* The run's configuration when it saved. */
    const pt_config *schedule; /* The configuration whose schedule was in force. */
    bool is_newer;             /* Opening failed because a later ptrain wrote it. */
    pt_megatron *megatron;     /* It does the reading if Megatron wrote the checkpoint. */

    pt_arena arena;
    int hold; /* The descriptor from pt_folder_hold(). */
    pt_file file;
    char path[PATH_MAX];
    int64_t open_file, cached_file, cached_block; /* Each is -1 for none. */
    uint8_t *cache;
} pt_reader;

/* Opens one update's folder. Close the reader even after a failure; until then no run deletes the
 * checkpoint. Here and below, PT_ERR_INPUT means damage, and the message names the file. A file
 * that exists and cannot be opened or read gives PT_ERR_RUN. */
pt_status pt_reader_open(pt_reader *out, const char *folder, pt_error *err);
void pt_reader_close(pt_reader *reader);

/* Opens a checkpoint that may also be Megatron's, which is then read as the model of `config`, with
 * or without its optimizer's state. */
pt_status pt_reader_open_for(pt_reader *out, const char *folder, const pt_config *config,
                             bool with_optimizer, pt_error *err);

/* Writes the box's elements without gaps, in the array's own type or as floats. */
pt_status pt_reader_read(pt_reader *reader, const pt_saved_array *array, pt_box box, void *out,
                         pt_error *err);
pt_status pt_reader_read_floats(pt_reader *reader, const pt_saved_array *array, pt_box box,
                                float *out, pt_error *err);

/* Reads a box of a tensor's weights, and fails unless the checkpoint has them in that shape. */
pt_status pt_reader_read_weights(pt_reader *reader, const pt_tensor *tensor, pt_box box, float *out,
                                 pt_error *err);

/* Reads a range of bytes from one of the manifest's files. */
pt_status pt_reader_read_bytes(pt_reader *reader, int64_t file, int64_t offset_bytes, int64_t bytes,
                               void *out, pt_error *err);

/* Sums the files' sizes, and fails unless each is there with the size that was saved. */
pt_status pt_reader_measure(int64_t *bytes, pt_reader *reader, pt_error *err);

/* These verify every byte of one of the manifest's files, and of all. */
pt_status pt_reader_verify_file(pt_reader *reader, int64_t file, pt_error *err);
pt_status pt_reader_verify(pt_reader *reader, pt_error *err);
