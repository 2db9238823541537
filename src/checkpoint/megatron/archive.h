/* Reads what torch.save() writes: an uncompressed ZIP that holds a pickle and its tensors' bytes.
 * The archive may be a range within a larger file. */
#pragma once

#include "base/dtype.h"
#include "base/file.h"
#include "checkpoint/megatron/pickle.h"

/* Layers, experts, rows and columns. A tensor with fewer dimensions gets leading ones of size 1. */
enum { PT_TORCH_DIMS = 4 };

typedef struct {
    const pt_file *file; /* It is borrowed. */
    int64_t offset_bytes, bytes;
    const uint8_t *directory;
    int64_t directory_bytes;
    const pt_py *root;
} pt_torch_archive;

typedef struct {
    int64_t offset_bytes, bytes; /* Within the file. */
    uint32_t crc;                /* 0 if PyTorch was told to compute none. */
} pt_torch_member;

typedef struct {
    pt_torch_member storage;
    pt_dtype dtype; /* PT_BYTE stands for every type that is not fp32, bf16, fp16 or fp64. */
    bool is_int64;
    int64_t first, sizes[PT_TORCH_DIMS], strides[PT_TORCH_DIMS]; /* In elements. */
} pt_torch_tensor;

pt_status pt_torch_open(pt_torch_archive *out, pt_arena *arena, const pt_file *file,
                        int64_t offset_bytes, int64_t bytes, pt_error *err);

/* Locates a tensor of the archive's pickle, and checks that it lies within its storage. */
pt_status pt_torch_locate(pt_torch_tensor *out, const pt_torch_archive *archive, const pt_py *value,
                          pt_error *err);

/* The value of a number, or the first of a tensor; or `otherwise`. */
double pt_torch_number(const pt_torch_archive *archive, const pt_py *value, double otherwise);

/* Reads a shape or an index into PT_TORCH_DIMS counts, of which the leading ones are `filler`.
 * Returns the number that were written in the file, or -1. */
int pt_torch_dims(int64_t *out, const pt_py *tuple, int64_t filler);

/* Continues a ZIP's CRC-32, which starts from 0. */
uint32_t pt_torch_crc(uint32_t crc, const void *data, int64_t bytes);
