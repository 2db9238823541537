#include "checkpoint/foreign/hf_export.h"

#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/count.h"
#include "base/json.h"
#include "checkpoint/foreign/assets.h"
#include "checkpoint/foreign/hf_config.h"
#include "checkpoint/foreign/hf_members.h"
#include "checkpoint/foreign/hf_tensors.h"

#define CONFIG "config.json"

static const char *parent_of(pt_arena *arena, const char *path)
{
    return dirname(pt_arena_printf(arena, "%s", path));
}

static pt_status refuse(const char *folder, const char *reason, pt_error *err)
{
    return pt_fail(err, PT_ERR_INPUT, "cannot export to \"%s\": %s", folder, reason);
}

static pt_status check_empty(const char *folder, pt_error *err)
{
    DIR *entries = opendir(folder);
    if (!entries)
        return refuse(folder, strerror(errno), err);
    const struct dirent *entry = readdir(entries);
    while (entry && (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0))
        entry = readdir(entries);
    bool is_empty = !entry;
    closedir(entries);
    return is_empty ? PT_OK : refuse(folder, "it is not empty. Name a new or empty folder.", err);
}

/* No rename can replace a mount point, and one over the working folder hides it from the shell. */
static bool is_in_use(pt_arena *arena, const char *path)
{
    struct stat folder, other;
    if (stat(path, &folder) != 0)
        return false;
    if (stat(parent_of(arena, path), &other) == 0 && other.st_dev != folder.st_dev)
        return true;
    return stat(".", &other) == 0 && other.st_dev == folder.st_dev && other.st_ino == folder.st_ino;
}

pt_status pt_hf_export_locate(const char **out, pt_arena *arena, const char *folder, pt_error *err)
{
    char *real = PT_NEW(arena, char, PATH_MAX);
    if (!realpath(folder, real)) {
        if (errno != ENOENT || !realpath(parent_of(arena, folder), real))
            return refuse(folder, strerror(errno), err);
        *out =
            pt_arena_printf(arena, "%s/%s", real, basename(pt_arena_printf(arena, "%s", folder)));
        return pt_file_exists(*out) ? refuse(folder, "it is a link that leads nowhere", err)
                                    : PT_OK;
    }
    *out = real;
    PT_TRY(check_empty(folder, err));
    if (is_in_use(arena, real))
        return refuse(folder, "it is a mount point or the working folder. Name a folder within it.",
                      err);
    return PT_OK;
}

typedef struct {
    pt_arena arena;
    pt_hf_export *job;
    pt_reader *reader;
    pt_hf_form form;
    pt_hf_tensors tensors;
    const char *draft;
} exporter;

static const char *draft_path(exporter *e, const char *name)
{
    return pt_arena_printf(&e->arena, "%s/%s", e->draft, name);
}

static pt_status write_text(exporter *e, const char *name, const char *text, pt_error *err)
{
    return pt_output_file(draft_path(e, name), text, (int64_t)strlen(text), err);
}

/* Leaves *out NULL if the run imported no config.json. */
static pt_status read_imported_config(exporter *e, json_t **out, pt_error *err)
{
    const pt_manifest *manifest = &e->reader->manifest;
    for (int64_t i = 0; i < manifest->n_files; i++) {
        const pt_saved_file *file = &manifest->files[i];
        if (strcmp(file->name, PT_IMPORTED_PREFIX CONFIG) != 0)
            continue;
        char *text = PT_NEW(&e->arena, char, file->bytes);
        PT_TRY(pt_reader_read_bytes(e->reader, i, 0, file->bytes, text, err));
        json_error_t fault;
        *out = pt_json_parse(text, (size_t)file->bytes, 0, &fault);
        if (!*out)
            return pt_fail(err, PT_ERR_INPUT, "\"%s/%s\", line %d: %s", e->reader->folder,
                           file->name, fault.line, fault.text);
        pt_hf_members_check_code(*out, &e->arena, manifest);
        break;
    }
    return PT_OK;
}

static pt_status copy_file(exporter *e, int64_t index, const char *name, pt_error *err)
{
    pt_output output;
    PT_TRY(pt_output_create(&output, draft_path(e, name), err));
    char piece[1 << 16];
    pt_status status = PT_OK;
    int64_t bytes = e->reader->manifest.files[index].bytes;
    for (int64_t at = 0; at < bytes && status == PT_OK; at += PT_LENGTH(piece)) {
        int64_t count = pt_min(bytes - at, PT_LENGTH(piece));
        status = pt_reader_read_bytes(e->reader, index, at, count, piece, err);
        if (status == PT_OK)
            status = pt_output_write(&output, piece, count, err);
    }
    return pt_output_close(&output, status, err);
}

static pt_status copy_imported_files(exporter *e, pt_error *err)
{
    for (int64_t i = 0; i < e->reader->manifest.n_files; i++) {
        const char *name = pt_asset_path(&e->arena, e->reader->manifest.files[i].name);
        if (!name || strcmp(name, CONFIG) == 0)
            continue;
        const char *folder = parent_of(&e->arena, draft_path(e, name));
        PT_TRY(pt_output_make_folder(folder, err));
        PT_TRY(copy_file(e, i, name, err));
        if (strchr(name, '/'))
            PT_TRY(pt_output_sync_folder(folder, err));
    }
    return PT_OK;
}

/* Returns the tensors from `first` on that fit into one file. */
static pt_hf_tensors shard_from(const exporter *e, int64_t first)
{
    pt_hf_tensors shard = {
        .stored = e->tensors.stored + first, .sources = e->tensors.sources + first, .count = 1};
    for (int64_t bytes = shard.stored[0].bytes; first + shard.count < e->tensors.count;
         shard.count++) {
        bytes += shard.stored[shard.count].bytes;
        if (bytes > e->job->shard_bytes)
            break;
    }
    return shard;
}

static pt_status read_saved(void *context, const pt_tensor *tensor, pt_box box, float *values,
                            pt_error *err)
{
    pt_reader *reader = context;
    const pt_saved_array *array = pt_manifest_find(&reader->manifest, tensor->name);
    if (!array || array->rows != tensor->rows || array->cols != tensor->cols)
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s/" PT_MANIFEST "\" has no tensor \"%s\" of the model's shape",
                       reader->folder, tensor->name);
    return pt_reader_read_floats(reader, array, box, values, err);
}

static pt_status write_shard(exporter *e, pt_hf_tensors shard, const char *name, pt_error *err)
{
    const void *header = pt_safetensors_header(&e->arena, shard.stored, shard.count);
    pt_output output;
    PT_TRY(pt_output_create(&output, draft_path(e, name), err));
    pt_status status = pt_output_write(&output, header, shard.stored[0].offset_bytes, err);
    if (status == PT_OK)
        status = pt_hf_tensors_write(
            shard, (pt_hf_values){.read = read_saved, .context = e->reader}, &output, err);
    for (int64_t i = 0; i < shard.count; i++) {
        shard.stored[i].path = name;
        e->job->weight_bytes += shard.stored[i].bytes;
    }
    return pt_output_close(&output, status, err);
}

static pt_status write_index(exporter *e, pt_error *err)
{
    json_t *map = json_object();
    for (int64_t i = 0; i < e->tensors.count; i++)
        json_object_set_new(map, e->tensors.stored[i].name, json_string(e->tensors.stored[i].path));
    json_t *index = json_pack("{s{sI} so}", "metadata", "total_size",
                              (json_int_t)e->job->weight_bytes, "weight_map", map);
    const char *text = pt_hf_config_dump(&e->arena, index);
    json_decref(index);
    return write_text(e, "model.safetensors.index.json", text, err);
}

static pt_status write_weights(exporter *e, pt_error *err)
{
    int n_shards = 0;
    for (int64_t first = 0; first < e->tensors.count; n_shards++)
        first += shard_from(e, first).count;
    if (n_shards == 1)
        return write_shard(e, e->tensors, "model.safetensors", err);

    int64_t first = 0;
    for (int i = 1; i <= n_shards; i++) {
        pt_hf_tensors shard = shard_from(e, first);
        const char *name =
            pt_arena_printf(&e->arena, "model-%05d-of-%05d.safetensors", i, n_shards);
        PT_TRY(write_shard(e, shard, name, err));
        first += shard.count;
    }
    return write_index(e, err);
}

/* config.json comes last, so that nothing loads what a killed export left. */
static pt_status write_draft(exporter *e, pt_error *err)
{
    PT_TRY(pt_output_make_folder(e->draft, err));
    PT_TRY(copy_imported_files(e, err));
    PT_TRY(write_weights(e, err));
    PT_TRY(write_text(e, CONFIG, e->form.config_json, err));
    return pt_output_sync_folder(e->draft, err);
}

static pt_status write_folder(exporter *e, pt_error *err)
{
    const char *destination = e->job->destination;
    e->draft = pt_arena_printf(&e->arena, "%s.partial-%d", destination, (int)getpid());
    /* Jobs in containers often have the same process id. */
    while (pt_file_exists(e->draft))
        e->draft = pt_arena_printf(&e->arena, "%s+", e->draft);
    pt_status status = write_draft(e, err);
    /* This fails if the destination has since come to hold something. */
    if (status == PT_OK)
        status = pt_output_rename(e->draft, destination, err);
    if (status == PT_OK)
        return pt_output_sync_folder(parent_of(&e->arena, destination), err);
    pt_error ignored;
    pt_output_remove(e->draft, &ignored);
    return status;
}

pt_status pt_hf_export_write(pt_hf_export *job, pt_reader *reader, pt_error *err)
{
    exporter e = {.job = job, .reader = reader};
    json_t *imported = NULL;
    pt_status status = read_imported_config(&e, &imported, err);
    if (status == PT_OK)
        status = pt_hf_form_find(&e.form, &e.arena, reader->config, imported, job->dtype, err);
    if (status == PT_OK) {
        e.tensors = pt_hf_tensors_list(&e.arena, &e.form, job->dtype);
        job->model_type = e.form.family->model_type;
        job->weight_bytes = 0;
        status = write_folder(&e, err);
    }
    json_decref(imported);
    pt_arena_free(&e.arena);
    return status;
}
