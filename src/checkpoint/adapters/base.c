#include "checkpoint/adapters/base.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/count.h"
#include "base/random.h"
#include "checkpoint/format/folder.h"
#include "config/bridge/saved_run.h"
#include "config/record/record.h"

/* Fingerprints hash pieces of this many elements, so checkpoints depend on the number. */
enum { PIECE_ELEMENTS = 1 << 18 };

pt_base pt_base_of_imported(const pt_hf_weights *imported, const char *path, const pt_model *model)
{
    return (pt_base){.path = path, .model = model, .imported = imported};
}

pt_base pt_base_of_checkpoint(pt_reader *saved, const pt_model *model)
{
    return (pt_base){.path = saved->folder, .model = model, .saved = saved};
}

/* Returns the recorded update's folder within a run's, or else `folder` itself. */
static const char *update_within(pt_arena *arena, const pt_frozen_base *frozen, const char *folder)
{
    const char *update = pt_folder_path(arena, folder, frozen->iteration);
    return pt_file_exists(update) ? update : folder;
}

static const char *manifest_path(pt_arena *arena, const char *folder)
{
    return pt_arena_printf(arena, "%s/" PT_MANIFEST, folder);
}

bool pt_base_is_within(const pt_frozen_base *frozen, const char *folder)
{
    if (!folder || frozen->iteration < 0)
        return false;
    pt_arena arena = {0};
    pt_manifest manifest;
    const char *update = update_within(&arena, frozen, folder);
    const char *path = manifest_path(&arena, update);
    bool is_within =
        pt_manifest_read(&manifest, &arena, path, &(bool){false}, &(pt_error){{0}}) == PT_OK &&
        manifest.run.id == frozen->run_id && manifest.progress.iteration == frozen->iteration;
    /* Megatron's runs have no id, and only the fingerprint tells them apart. */
    is_within |= !frozen->run_id && pt_saved_run_update(&arena, update);
    pt_arena_free(&arena);
    return is_within;
}

static pt_status recorded_config(const pt_config **out, pt_base *base, const pt_frozen_base *frozen,
                                 pt_error *err)
{
    json_t *record = json_loads(frozen->record, 0, NULL);
    pt_status status = pt_record_restore(out, &base->arena, record, err);
    json_decref(record);
    return status;
}

static pt_status open_checkpoint(pt_base *base, const pt_frozen_base *frozen, pt_error *err)
{
    base->path = update_within(&base->arena, frozen, base->path);
    if (!pt_file_exists(manifest_path(&base->arena, base->path)) &&
        !pt_saved_run_update(&base->arena, base->path))
        return pt_fail(
            err, PT_ERR_INPUT,
            "the base is another run's checkpoint of update %" PRId64
            ", which is not at \"%s\". If it has not moved, that run may have deleted it "
            "as it saved newer ones",
            frozen->iteration, base->path);
    const pt_config *recorded;
    PT_TRY(recorded_config(&recorded, base, frozen, err));
    base->saved = PT_NEW(&base->arena, pt_reader, 1);
    base->owns_saved = true;
    return pt_reader_open_for(base->saved, base->path, recorded, false, err);
}

static pt_status open_imported(pt_base *base, const pt_frozen_base *frozen, pt_error *err)
{
    if (!pt_file_exists(base->path))
        return pt_fail(err, PT_ERR_INPUT, "there is no folder \"%s\"", base->path);
    const pt_config *recorded;
    PT_TRY(recorded_config(&recorded, base, frozen, err));
    if (!recorded->model.family)
        return pt_fail(err, PT_ERR_INPUT, "the base is no Hugging Face model");
    pt_config *config = PT_NEW(&base->arena, pt_config, 1);
    *config = *recorded;
    config->checkpoint.pretrained_checkpoint = base->path;
    PT_TRY(pt_hf_weights_open(&base->own_imported, config, base->model->tensors,
                              base->model->n_tensors, err));
    base->imported = base->own_imported;
    return PT_OK;
}

/* A project that has moved as a whole still has its base under the path that the run was given. */
static const char *last_known_path(const pt_reader *adapters)
{
    const pt_frozen_base *frozen = &adapters->manifest.frozen;
    const pt_checkpoint_config *c = &adapters->config->checkpoint;
    if (pt_file_exists(frozen->path))
        return frozen->path;
    if (frozen->iteration < 0 && c->pretrained_checkpoint &&
        pt_file_exists(c->pretrained_checkpoint))
        return c->pretrained_checkpoint;
    return pt_base_is_within(frozen, c->load)             ? c->load
           : pt_base_is_within(frozen, c->pretrained_run) ? c->pretrained_run
                                                          : frozen->path;
}

pt_status pt_base_open(pt_base *out, const pt_reader *adapters, const char *path,
                       const pt_model *model, pt_error *err)
{
    const pt_frozen_base *frozen = &adapters->manifest.frozen;
    *out = (pt_base){.path = path ? path : last_known_path(adapters), .model = model};
    pt_status status =
        frozen->iteration < 0 ? open_imported(out, frozen, err) : open_checkpoint(out, frozen, err);
    if (status != PT_OK)
        pt_error_context(err, "\"%s\" holds only adapters, and their base cannot be read",
                         adapters->folder);
    return status;
}

void pt_base_close(pt_base *base)
{
    pt_hf_weights_close(base->own_imported);
    if (base->owns_saved)
        pt_reader_close(base->saved);
    pt_arena_free(&base->arena);
    *base = (pt_base){0};
}

static float *scratch_of(pt_base *base)
{
    if (!base->scratch)
        base->scratch = PT_NEW(&base->arena, float, PIECE_ELEMENTS);
    return base->scratch;
}

/* Reads rows of a box with the gaps between them, which costs less than a read for each row. */
static pt_status read_imported(pt_base *base, int tensor, pt_box box, float *values, pt_error *err)
{
    if (box.cols == box.pitch)
        return pt_hf_weights_read(base->imported, tensor, box.first, box.rows * box.cols, values,
                                  err);
    int64_t most_rows = pt_max(PIECE_ELEMENTS / box.pitch, 1);
    for (int64_t row = 0; row < box.rows; row += most_rows) {
        int64_t rows = pt_min(most_rows, box.rows - row);
        float *out = values + row * box.cols, *with_gaps = rows > 1 ? scratch_of(base) : out;
        PT_TRY(pt_hf_weights_read(base->imported, tensor, box.first + row * box.pitch,
                                  (rows - 1) * box.pitch + box.cols, with_gaps, err));
        for (int64_t i = 0; i < rows && rows > 1; i++)
            memcpy(out + i * box.cols, with_gaps + i * box.pitch, box.cols * sizeof *out);
    }
    return PT_OK;
}

bool pt_base_has(const pt_base *base, const pt_tensor *tensor)
{
    return base->imported ? pt_hf_weights_has(base->imported, (int)(tensor - base->model->tensors))
                          : pt_manifest_find(&base->saved->manifest, tensor->name) != NULL;
}

pt_status pt_base_read(pt_base *base, const pt_tensor *tensor, pt_box box, float *values,
                       pt_error *err)
{
    if (base->imported && !pt_base_has(base, tensor))
        return pt_fail(err, PT_ERR_INPUT, "\"%s\" has no weights for \"%s\"", base->path,
                       tensor->name);
    if (base->imported)
        return read_imported(base, (int)(tensor - base->model->tensors), box, values, err);
    return pt_reader_read_weights(base->saved, tensor, box, values, err);
}

pt_status pt_base_hash(uint64_t *out, pt_base *base, int share, int n_shares, pt_error *err)
{
    const pt_tensor *tensors = base->model->tensors, *end = tensors + base->model->n_tensors;
    int64_t n_pieces = 0, piece = 0;
    for (const pt_tensor *t = tensors; t < end; t++)
        n_pieces += pt_tensor_is_adapter(t) ? 0 : pt_ceil_div(pt_tensor_count(t), PIECE_ELEMENTS);
    pt_range own = pt_range_share(n_pieces, n_shares, share);
    *out = 0;
    for (const pt_tensor *t = tensors; t < end; t++) {
        for (int64_t first = 0; first < pt_tensor_count(t) && !pt_tensor_is_adapter(t);
             first += PIECE_ELEMENTS, piece++) {
            if (piece < own.first || piece >= own.first + own.count)
                continue;
            int64_t count = pt_min(PIECE_ELEMENTS, pt_tensor_count(t) - first);
            PT_TRY(
                pt_base_read(base, t, pt_box_of((pt_range){first, count}), scratch_of(base), err));
            uint64_t hash = pt_checksum(base->scratch, count * (int64_t)sizeof(float));
            *out += pt_random_at(pt_random_named(hash, t->name), first);
        }
    }
    return PT_OK;
}

pt_status pt_base_check(const pt_base *base, uint64_t fingerprint, const pt_reader *adapters,
                        pt_error *err)
{
    const pt_frozen_base *frozen = &adapters->manifest.frozen;
    if (fingerprint == frozen->fingerprint)
        return PT_OK;
    return pt_fail(
        err, PT_ERR_INPUT,
        "the adapters in \"%s\" were trained on another base: the weights in \"%s\" have "
        "the fingerprint %016" PRIx64 ", and those that were in \"%s\" had %016" PRIx64,
        adapters->folder, base->path, fingerprint, frozen->path, frozen->fingerprint);
}

pt_status pt_base_verify(pt_base *base, const pt_reader *adapters, pt_error *err)
{
    uint64_t fingerprint;
    PT_TRY(pt_base_hash(&fingerprint, base, 0, 1, err));
    return pt_base_check(base, fingerprint, adapters, err);
}

const char *pt_base_real_path(pt_arena *arena, const pt_base *base)
{
    char real[PATH_MAX];
    return pt_arena_printf(arena, "%s", realpath(base->path, real) ? real : base->path);
}
