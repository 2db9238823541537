/* Presents one of Megatron's torch_dist checkpoints as one of ours: a manifest of fp32 arrays under
 * our names, with the run's progress and settings. format/reader.h reads through it. */
#pragma once

#include "checkpoint/format/manifest.h"

typedef struct pt_megatron pt_megatron;

/* Opens the folder of one update as the model of `config`, since a checkpoint need not describe its
 * own. With the optimizer, the weights are its masters. `*out` and the manifest live in `arena`.
 * Close `*out` even after a failure. A checkpoint that is whole and does not fit still opens. */
pt_status pt_megatron_open(pt_megatron **out, pt_manifest *manifest, pt_arena *arena,
                           const char *folder, const pt_config *config, bool with_optimizer,
                           pt_error *err);
void pt_megatron_close(pt_megatron *megatron);

/* Refuses a tensor of another shape or type, and an optimizer whose state cannot be taken. */
pt_status pt_megatron_check(const pt_megatron *megatron, pt_error *err);

/* Warns of what differs from Megatron's run. */
void pt_megatron_warn(const pt_megatron *megatron, bool continues);

/* Whether the model's own weights were saved in bf16. */
bool pt_megatron_is_bf16(const pt_megatron *megatron);

pt_status pt_megatron_read(pt_megatron *megatron, const pt_saved_array *array, pt_box box,
                           float *out, pt_error *err);

/* Reads from one of the manifest's files, which are those of Bridge's tokenizer folder. */
pt_status pt_megatron_read_bytes(pt_megatron *megatron, int64_t file, int64_t offset_bytes,
                                 int64_t bytes, void *out, pt_error *err);

/* Checks that the files with the model's chunks are there, and long enough. It reads none. */
pt_status pt_megatron_check_files(pt_megatron *megatron, pt_error *err);

/* Checks that the checkpoint and the model have the same tensors, and verifies their checksums. */
pt_status pt_megatron_verify(pt_megatron *megatron, pt_error *err);
