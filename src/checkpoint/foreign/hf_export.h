/* Writes a checkpoint as a Hugging Face folder, with any adapters merged into the weights. */
#pragma once

#include "checkpoint/format/reader.h"

#define PT_HF_SHARD_BYTES INT64_C(5000000000)

typedef struct {
    const char *destination; /* pt_export_folder_locate() gives this path. */
    const char *base;        /* Where the adapters' base has moved to, or NULL. */
    int n_others;            /* Further checkpoints to average with. */
    pt_dtype dtype;          /* The weights are written in fp32 or bf16. */
    int64_t shard_bytes;     /* A file is larger only if it holds a single tensor. */

    /* pt_hf_export_write() reports what it wrote in these fields. */
    const char *model_type;
    int64_t weight_bytes;
} pt_hf_export;

/* With `n_others`, that many readers follow `reader` in an array, and the weights are their mean.
 * All other files are the first one's. */
pt_status pt_hf_export_write(pt_hf_export *job, pt_reader *reader, pt_error *err);
