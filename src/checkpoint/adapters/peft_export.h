/* Writes a checkpoint's adapters as a folder that Hugging Face's PEFT loads. */
#pragma once

#include "checkpoint/foreign/hf_export.h"

/* The job's `shard_bytes` is unused, since PEFT reads one file. */
pt_status pt_peft_export_write(pt_hf_export *job, pt_reader *reader, pt_error *err);
