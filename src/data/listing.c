#include "data/listing.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/count.h"
#include "base/file.h"
#include "config/blend.h"

typedef struct {
    pt_listing *out;
    pt_arena *arena;
    json_t *folders_seen; /* A set of folders, since links can lead to one again, or in a circle. */
} walk;

const char *pt_listing_partner(pt_arena *arena, const char *path, const char *suffix,
                               const char *other)
{
    if (!pt_file_has_suffix(path, suffix))
        return NULL;
    const char *partner =
        pt_arena_printf(arena, "%.*s%s", (int)(strlen(path) - strlen(suffix)), path, other);
    return pt_file_exists(partner) ? partner : NULL;
}

static bool matches_any(const char *text, const char *const *patterns, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], text, 0) == 0)
            return true;
    return false;
}

bool pt_listing_is_note(const char *path)
{
    static const char *const names[] = {"README*", "LICEN[CS]E*", "*.md",  "*.json",
                                        "*.yaml",  "*.yml",       "*.log", "_SUCCESS"};
    return matches_any(basename(path), names, PT_LENGTH(names));
}

/* Megatron Core names its index caches for the dataset's class, and by default keeps them under
 * PREFIX/cache. Earlier versions use index-cache, or write them beside the pair. */
bool pt_listing_is_cache(const char *path)
{
    static const char *const paths[] = {"*/cache/*Dataset_indices/*", "*/index-cache/*"};
    static const char *const names[] = {"*Dataset-*index.npy", "*Dataset-*description.txt",
                                        "*_indexmap*.npy",     "*_doc_idx.npy",
                                        "*_sample_idx.npy",    "*_shuffle_idx.npy"};
    return matches_any(path, paths, PT_LENGTH(paths)) ||
           matches_any(basename(path), names, PT_LENGTH(names));
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

/* alphasort() would follow the locale. */
static int by_name(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static int by_path(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static pt_status add_path(walk *w, const char *path, pt_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISDIR(info.st_mode)) {
        const char *bin = pt_listing_partner(w->arena, path, ".idx", ".bin");
        *PT_PUSH(w->arena, w->out->paths, w->out->count) = bin ? bin : path;
        return PT_OK;
    }
    const char *identity =
        pt_arena_printf(w->arena, "%ju:%ju", (uintmax_t)info.st_dev, (uintmax_t)info.st_ino);
    if (json_object_get(w->folders_seen, identity))
        return PT_OK;
    json_object_set_new(w->folders_seen, identity, json_null());
    w->out->has_folder = true;

    struct dirent **entries;
    int n_entries = scandir(path, &entries, is_visible, by_name);
    if (n_entries < 0)
        return pt_fail(err, PT_ERR_INPUT, "cannot list \"%s\": %s", path, strerror(errno));
    const char *slash = pt_file_has_suffix(path, "/") ? "" : "/";
    pt_status status = PT_OK;
    for (int i = 0; i < n_entries; i++) {
        if (status == PT_OK)
            status = add_path(
                w, pt_arena_printf(w->arena, "%s%s%s", path, slash, entries[i]->d_name), err);
        free(entries[i]);
    }
    free(entries);
    return status;
}

static void sort_once_each(const char **paths, int64_t *count)
{
    if (*count == 0)
        return;
    qsort(paths, (size_t)*count, sizeof *paths, by_path);
    int64_t n_kept = 1;
    for (int64_t i = 1; i < *count; i++)
        if (strcmp(paths[i], paths[n_kept - 1]) != 0)
            paths[n_kept++] = paths[i];
    *count = n_kept;
}

pt_status pt_listing_of(pt_listing *out, pt_arena *arena, const char *path, pt_error *err)
{
    *out = (pt_listing){0};
    int64_t n_named = 0;
    const char **named = pt_blend_expand(arena, path, &n_named);
    if (n_named == 0 && strpbrk(path, "*?["))
        return pt_fail(err, PT_ERR_INPUT, "no file matches \"%s\"", path);
    if (n_named == 0)
        *PT_PUSH(arena, named, n_named) = path;
    sort_once_each(named, &n_named);

    walk w = {.out = out, .arena = arena, .folders_seen = json_object()};
    pt_status status = PT_OK;
    for (int64_t i = 0; i < n_named && status == PT_OK; i++)
        status = add_path(&w, named[i], err);
    json_decref(w.folders_seen);
    sort_once_each(out->paths, &out->count);
    return status;
}
