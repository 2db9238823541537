/* Writes a checkpoint as a Hugging Face folder, which appears whole or not at all. */
#pragma once

#include "checkpoint/format/reader.h"

#define PT_HF_SHARD_BYTES INT64_C(5000000000)

/* The folder's own path, without links. Refuses one that holds anything, or cannot be replaced. */
pt_status pt_hf_export_locate(const char **out, pt_arena *arena, const char *folder, pt_error *err);

typedef struct {
    const char *destination; /* From pt_hf_export_locate(). */
    pt_dtype dtype;          /* fp32 or bf16. */
    int64_t shard_bytes;     /* Only a file of one tensor holds more. */

    /* Results. */
    const char *model_type;
    int64_t weight_bytes;
} pt_hf_export;

pt_status pt_hf_export_write(pt_hf_export *job, pt_reader *reader, pt_error *err);
