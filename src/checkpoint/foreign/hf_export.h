/* Writes a checkpoint as a Hugging Face folder, which appears whole or not at all. */
#pragma once

#include "checkpoint/format/reader.h"

#define PT_HF_SHARD_BYTES INT64_C(5000000000)

/* Sets `*out` to the folder's path with links resolved. Refuses a folder that is not empty, or that
 * a rename cannot replace. */
pt_status pt_hf_export_locate(const char **out, pt_arena *arena, const char *folder, pt_error *err);

typedef struct {
    const char *destination; /* pt_hf_export_locate() gives this path. */
    pt_dtype dtype;          /* The weights are written in fp32 or bf16. */
    int64_t shard_bytes;     /* A file is larger only if it holds a single tensor. */

    /* pt_hf_export_write() reports what it wrote in these fields. */
    const char *model_type;
    int64_t weight_bytes;
} pt_hf_export;

pt_status pt_hf_export_write(pt_hf_export *job, pt_reader *reader, pt_error *err);
