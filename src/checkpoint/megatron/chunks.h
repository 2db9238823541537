/* Reads parts of a distributed checkpoint's tensors as floats, from the chunks that hold them. It
 * opens only those chunks, and one file at a time. A reader serves one thread. */
#pragma once

#include <limits.h>

#include "checkpoint/megatron/index.h"

/* It starts as {.arena, .folder}. */
typedef struct {
    pt_arena *arena;
    const char *folder;
    const char *name; /* Of the open file, or NULL. */
    pt_file file;
    char path[PATH_MAX];
    uint8_t *scratch;
} pt_chunk_reader;

/* Opens a file of the folder as `reader->file`, until the next call of any function here. */
pt_status pt_chunks_open_file(pt_chunk_reader *reader, const char *name, pt_error *err);
void pt_chunks_close(pt_chunk_reader *reader);

/* Writes `rows` × `cols` values without gaps, from the flat element `first` on. They lie within one
 * matrix of the tensor's last two dimensions. A chunk's checksum is verified if it is small, or
 * once all of it has been read: a rank may need little of a large one. */
pt_status pt_chunks_read(pt_chunk_reader *reader, const pt_torch_entry *tensor, int64_t first,
                         int64_t rows, int64_t cols, float *out, pt_error *err);

/* Verifies the checksum of each of the tensor's chunks. */
pt_status pt_chunks_verify(pt_chunk_reader *reader, const pt_torch_entry *tensor, pt_error *err);
