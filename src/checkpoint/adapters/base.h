/* Reads a model's own weights, without adapters, from a Hugging Face folder or from a checkpoint
 * that has them all. An adapter run's checkpoints lack those weights, and name such a base. */
#pragma once

#include "checkpoint/foreign/hf_weights.h"
#include "checkpoint/format/reader.h"
#include "model/model.h"

/* A base serves one thread. One of {0} can be closed. */
typedef struct {
    const char *path;
    const pt_model *model;
    const pt_hf_weights *imported; /* Either this or `saved` is set. */
    pt_reader *saved;

    pt_arena arena;
    float *scratch;
    pt_hf_weights *own_imported;
    bool owns_saved;
} pt_base;

/* These make a base of what is open already. It is borrowed, as `model` is. */
pt_base pt_base_of_imported(const pt_hf_weights *imported, const char *path, const pt_model *model);
pt_base pt_base_of_checkpoint(pt_reader *saved, const pt_model *model);

/* Opens the base of an adapter run's checkpoint at `path`, or where the run found it if that is
 * NULL. The caller compares the fingerprints. Close `out` even after a failure. */
pt_status pt_base_open(pt_base *out, const pt_reader *adapters, const char *path,
                       const pt_model *model, pt_error *err);
void pt_base_close(pt_base *base);

/* Whether `folder`, which may be NULL, is or holds the checkpoint that `frozen` describes. */
bool pt_base_is_within(const pt_frozen_base *frozen, const char *folder);

bool pt_base_has(const pt_base *base, const pt_tensor *tensor);

/* Writes a box of one of the model's rows without gaps. */
pt_status pt_base_read(pt_base *base, const pt_tensor *tensor, pt_box box, float *values,
                       pt_error *err);

/* Hashes one of `n_shares` shares of the weights. The sum over all shares is the fingerprint. It
 * covers every value, and does not depend on the files, types or layout that hold them. */
pt_status pt_base_hash(uint64_t *out, pt_base *base, int share, int n_shares, pt_error *err);

/* Refuses a base whose fingerprint is not the one that the checkpoint records. */
pt_status pt_base_check(const pt_base *base, uint64_t fingerprint, const pt_reader *adapters,
                        pt_error *err);

/* Hashes all of the base, and checks it. */
pt_status pt_base_verify(pt_base *base, const pt_reader *adapters, pt_error *err);

/* Returns the base's path without links, which holds from any working folder. */
const char *pt_base_real_path(pt_arena *arena, const pt_base *base);
