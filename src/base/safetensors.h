/* Reads safetensors files: the checked header, then any range of a tensor. No file stays open or
 * mapped, so a reader holds only what it asked for, and any number of threads may read at once.
 * Also makes the header of a file to write. */
#pragma once

#include <stdbool.h>

#include "base/arena.h"
#include "base/dtype.h"
#include "base/error.h"

typedef struct {
    const char *name;
    const char *dtype_name; /* The type as the file spells it. */
    bool readable;          /* It is F32, BF16 or F16, */
    pt_dtype dtype;         /* and this says which. */
    int64_t n_dims;
    const int64_t *shape;

    const char *path;
    int64_t file_bytes;
    int64_t offset_bytes, bytes; /* From the start of the file. */
} pt_stored_tensor;

/* Starts as {0}, and can gather the tensors of several files. */
typedef struct {
    pt_stored_tensor *tensors;
    int64_t count;
} pt_stored_tensors;

/* Appends the file's tensors to `list`. They live in `arena`, and borrow `path`. */
pt_status pt_safetensors_list(pt_stored_tensors *list, pt_arena *arena, const char *path,
                              pt_error *err);

/* Reads flat elements [first, first + count) of a readable tensor. */
pt_status pt_safetensors_read(const pt_stored_tensor *tensor, int64_t first, int64_t count,
                              float *values, pt_error *err);

/* Reads elements of a matrix's transpose in the same way. */
pt_status pt_safetensors_read_transposed(const pt_stored_tensor *matrix, int64_t first,
                                         int64_t count, float *values, pt_error *err);

/* Reads bytes [first, first + count) of a tensor of any type. */
pt_status pt_safetensors_read_bytes(const pt_stored_tensor *tensor, int64_t first, int64_t count,
                                    void *bytes, pt_error *err);

/* All that precedes the bytes of `tensors`, which must follow in this order. Takes their names,
 * dtypes and shapes, and sets their `offset_bytes` and `bytes`. Its length is the first's offset.
 */
const void *pt_safetensors_header(pt_arena *arena, pt_stored_tensor *tensors, int64_t count);

/* Makes one file in `arena` of listed tensors, at least one, whatever their types and files. */
pt_status pt_safetensors_gather(const void **data, int64_t *bytes, pt_arena *arena,
                                pt_stored_tensors list, pt_error *err);
