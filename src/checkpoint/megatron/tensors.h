/* Matches the tensor table with Megatron's names and layouts, and reads our tensors from its. */
#pragma once

#include "checkpoint/megatron/chunks.h"
#include "config/config.h"
#include "layout/tensor.h"

/* Consecutive elements of our tensor that are consecutive in one of Megatron's too. */
typedef struct {
    pt_range range;
    const pt_torch_entry *source;
    int64_t first; /* The flat element of `source`. */
} pt_megatron_span;

typedef struct {
    pt_megatron_span *spans; /* They tile our tensor, in its order. */
    int count;               /* 0 if the checkpoint lacks the tensor. */
    int64_t rows;            /* Fewer than ours only where our vocabulary is larger. */
    bool lacks_one;          /* It is a gain that Megatron stores less 1, and ptrain whole. */
} pt_megatron_tensor;

/* Finds a tensor under Megatron's name for it after `prefix`. Fails if that has another shape, or a
 * type that cannot be read. */
pt_status pt_megatron_match(pt_megatron_tensor *out, pt_arena *arena, const pt_torch_index *index,
                            const char *prefix, const pt_tensor *tensor, const pt_config *config,
                            pt_error *err);

/* Writes a box of our tensor without gaps. */
pt_status pt_megatron_tensor_read(pt_chunk_reader *reader, const pt_megatron_tensor *tensor,
                                  pt_box box, float *out, pt_error *err);
