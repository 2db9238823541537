/* The index of a PyTorch distributed checkpoint, which is its file .metadata: the tensors, the
 * chunks that tile each, and where those lie. */
#pragma once

#include "checkpoint/megatron/archive.h"

enum { PT_TORCH_MOST_CHUNKS = 1 << 22 };

typedef struct {
    int64_t offsets[PT_TORCH_DIMS], sizes[PT_TORCH_DIMS];
    const char *file; /* A name within the checkpoint's folder. */
    int64_t offset_bytes, bytes;
    const pt_torch_tensor *tensor; /* What its archive says, once that has been read. */
    int64_t n_read;                /* The elements that have been read so far. */
    int64_t summed_bytes;          /* `crc` is that of this many bytes at its storage's start. */
    uint32_t crc;
} pt_torch_chunk;

/* A tensor, or a pickled object, which has one chunk and an `n_dims` of -1. Optimizer state in a
 * shape that cannot be read has that too, and no chunks. */
typedef struct {
    const char *name;
    const char *type; /* PyTorch's name for a type that ptrain cannot read, or NULL. */
    bool is_bf16;
    int n_dims;
    int64_t sizes[PT_TORCH_DIMS];
    pt_torch_chunk *chunks; /* They are sorted by their offsets. */
    int n_chunks;
    int64_t deepest; /* The largest size of any chunk along the first dimension. */
} pt_torch_entry;

typedef struct {
    pt_torch_entry *entries; /* They are sorted by name. */
    int count;
} pt_torch_index;

pt_status pt_torch_index_read(pt_torch_index *out, pt_arena *arena, const char *path,
                              pt_error *err);

/* The entry of that name, or NULL. */
pt_torch_entry *pt_torch_index_find(const pt_torch_index *index, const char *name);

static inline int64_t pt_torch_elements(const int64_t *sizes)
{
    return sizes[0] * sizes[1] * sizes[2] * sizes[3];
}
