#include "checkpoint/foreign/export_folder.h"

#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/count.h"
#include "base/json.h"
#include "base/output.h"
#include "checkpoint/foreign/assets.h"
#include "checkpoint/foreign/hf_members.h"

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

pt_status pt_export_folder_locate(const char **out, pt_arena *arena, const char *folder,
                                  pt_error *err)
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

pt_status pt_export_folder_imported_config(json_t **out, pt_arena *arena, pt_reader *reader,
                                           pt_error *err)
{
    *out = NULL;
    const pt_manifest *manifest = &reader->manifest;
    for (int64_t i = 0; i < manifest->n_files; i++) {
        const pt_saved_file *file = &manifest->files[i];
        if (strcmp(file->name, PT_IMPORTED_PREFIX CONFIG) != 0)
            continue;
        char *text = PT_NEW(arena, char, file->bytes);
        PT_TRY(pt_reader_read_bytes(reader, i, 0, file->bytes, text, err));
        json_error_t fault;
        *out = pt_json_parse(text, (size_t)file->bytes, 0, &fault);
        if (!*out)
            return pt_fail(err, PT_ERR_INPUT, "\"%s/%s\", line %d: %s", reader->folder, file->name,
                           fault.line, fault.text);
        pt_hf_members_check_code(*out, arena, manifest);
        break;
    }
    return PT_OK;
}

typedef struct {
    pt_arena arena;
    pt_reader *reader;
    const char *draft;
} exporter;

static const char *draft_path(exporter *e, const char *name)
{
    return pt_arena_printf(&e->arena, "%s/%s", e->draft, name);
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

pt_status pt_export_folder_write_text(const char *draft, const char *name, const char *text,
                                      pt_error *err)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", draft, name);
    return pt_output_file(path, text, (int64_t)strlen(text), err);
}

static pt_status write_draft(exporter *e, pt_export_filler *fill, void *context, pt_error *err)
{
    PT_TRY(pt_output_make_folder(e->draft, err));
    PT_TRY(copy_imported_files(e, err));
    PT_TRY(fill(context, e->draft, err));
    return pt_output_sync_folder(e->draft, err);
}

pt_status pt_export_folder_write(const char *destination, pt_reader *reader, pt_export_filler *fill,
                                 void *context, pt_error *err)
{
    exporter e = {.reader = reader};
    e.draft = pt_arena_printf(&e.arena, "%s.partial-%d", destination, (int)getpid());
    /* Jobs in containers often have the same process id. */
    while (pt_file_exists(e.draft))
        e.draft = pt_arena_printf(&e.arena, "%s+", e.draft);
    pt_status status = write_draft(&e, fill, context, err);
    /* This fails if the destination has since come to hold something. */
    if (status == PT_OK)
        status = pt_output_rename(e.draft, destination, err);
    if (status == PT_OK)
        status = pt_output_sync_folder(parent_of(&e.arena, destination), err);
    else
        pt_output_remove(e.draft, &(pt_error){{0}});
    pt_arena_free(&e.arena);
    return status;
}
