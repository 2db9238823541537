#include "checkpoint/foreign/hf_extras.h"

#include <dirent.h>
#include <fnmatch.h>
#include <glob.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/count.h"
#include "base/file.h"
#include "config/blend.h"

enum { DEEPEST = 8 };

typedef struct {
    pt_arena *arena;
    const char *root;
    struct stat *own; /* The run's data and outputs, which may lie in its model's folder. */
    int n_own;
    pt_hf_extras found;
} walk;

static bool matches(const char *name, const char *const *globs)
{
    for (; *globs; globs++)
        if (fnmatch(*globs, name, 0) == 0)
            return true;
    return false;
}

/* Training outdates weights in any format, their indexes, and another trainer's state. */
static bool is_outdated(const char *name)
{
    static const char *const tokenizers[] = {"*tokenizer*", "*vocab*", NULL};
    static const char *const weights[] = {"*.safetensors",
                                          "*.index.json",
                                          "*.bin",
                                          "*.pt",
                                          "*.pth",
                                          "*.ckpt*",
                                          "*.distcp",
                                          "*.h5",
                                          "*.keras",
                                          "*.msgpack",
                                          "*.ot",
                                          "*.npz",
                                          "*.gguf",
                                          "*.ggml",
                                          "*.onnx*",
                                          "*.tflite",
                                          "*.mlmodel",
                                          "*.mlpackage",
                                          "*.pdparams",
                                          "*.nemo",
                                          "*.engine",
                                          "*.pte",
                                          "trainer_state.json",
                                          NULL};
    return matches(name, weights) && !matches(name, tokenizers);
}

/* Hidden names are those of version control, of download caches and of secrets. */
static bool is_private(const char *name)
{
    return (name[0] == '.' && strcmp(name, ".gitattributes") != 0) ||
           strcmp(name, "__pycache__") == 0;
}

/* Whether the folder is a checkpoint, an earlier export, or the model in another format. */
static bool is_another_model(pt_arena *arena, const char *folder)
{
    static const char *const marks[] = {"manifest.json", "trainer_state.json", "config.json"};
    DIR *listing = opendir(folder);
    if (!listing)
        return false;
    bool has_weights = false, has_mark = false;
    for (const struct dirent *entry; (entry = readdir(listing));)
        has_weights |= is_outdated(entry->d_name);
    closedir(listing);
    for (int i = 0; i < PT_LENGTH(marks); i++)
        has_mark |= pt_file_exists(pt_arena_printf(arena, "%s/%s", folder, marks[i]));
    return has_weights && has_mark;
}

static void note_own(walk *w, const char *path)
{
    struct stat info;
    if (path && stat(path, &info) == 0)
        *PT_PUSH(w->arena, w->own, w->n_own) = info;
}

/* Earlier runs' metrics lie beside the file, under its name with a numbered suffix. */
static void note_metrics(walk *w, const char *path)
{
    note_own(w, path);
    glob_t found = {0};
    if (path)
        glob(pt_arena_printf(w->arena, "%s.*[0-9]", path), 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        note_own(w, found.gl_pathv[i]);
    globfree(&found);
}

static void note_sources(walk *w, pt_blend blend)
{
    for (int i = 0; i < blend.count; i++) {
        int64_t count;
        const char **paths = pt_blend_expand(w->arena, blend.items[i].path, &count);
        for (int64_t k = 0; k < count; k++) {
            note_own(w, paths[k]);
            if (pt_file_has_suffix(paths[k], ".bin"))
                note_own(w,
                         pt_arena_printf(w->arena, "%.*sidx", (int)strlen(paths[k]) - 3, paths[k]));
        }
    }
}

static void note_rows(walk *w, const pt_dataset_config *dataset)
{
    note_own(w, dataset->dataset_root);
    note_own(w, dataset->path_to_cache);
    json_t *request = json_loads(dataset->row_request, 0, NULL), *paths;
    const char *split;
    json_object_foreach (json_object_get(request, "files"), split, paths)
        for (size_t i = 0; i < json_array_size(paths); i++)
            note_own(w, json_string_value(json_array_get(paths, i)));
    json_decref(request);
}

static bool is_own(const walk *w, const struct stat *info)
{
    for (int i = 0; i < w->n_own; i++)
        if (w->own[i].st_dev == info->st_dev && w->own[i].st_ino == info->st_ino)
            return true;
    return false;
}

static void visit(walk *w, const char *within, int depth);

/* In the hub's cache every file is a link. A link to a folder could lead anywhere, so the walk
 * does not follow it. */
static void visit_entry(walk *w, const char *within, int depth)
{
    const char *path = pt_arena_printf(w->arena, "%s/%s", w->root, within);
    struct stat info = {0}, link;
    bool is_broken = stat(path, &info) != 0;
    if (!is_broken && is_own(w, &info))
        return;
    /* A broken link is listed, so that reading it fails now. Otherwise a missing tokenizer would
     * show only after export. */
    if (S_ISREG(info.st_mode) || (is_broken && depth == 0))
        *PT_PUSH(w->arena, w->found.items, w->found.count) =
            (pt_hf_extra){.path = within, .depth = depth, .bytes = info.st_size};
    else if (depth < DEEPEST && lstat(path, &link) == 0 && S_ISDIR(link.st_mode) &&
             !is_another_model(w->arena, path))
        visit(w, pt_arena_printf(w->arena, "%s/", within), depth + 1);
}

/* `within` is empty, or ends in a slash. */
static void visit(walk *w, const char *within, int depth)
{
    DIR *listing = opendir(pt_arena_printf(w->arena, "%s/%s", w->root, within));
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (!is_private(entry->d_name) && !is_outdated(entry->d_name))
            visit_entry(w, pt_arena_printf(w->arena, "%s%s", within, entry->d_name), depth);
    closedir(listing);
}

static int by_need(const void *left, const void *right)
{
    const pt_hf_extra *a = left, *b = right;
    if (a->depth != b->depth)
        return a->depth - b->depth;
    return a->bytes != b->bytes ? (a->bytes > b->bytes) - (a->bytes < b->bytes)
                                : strcmp(a->path, b->path);
}

pt_hf_extras pt_hf_extras_list(pt_arena *arena, const pt_config *config)
{
    walk w = {.arena = arena, .root = config->checkpoint.pretrained_checkpoint};
    note_own(&w, config->checkpoint.save);
    note_own(&w, config->checkpoint.load);
    note_metrics(&w, config->logger.metrics_path);
    note_own(&w, config->logger.tensorboard_dir);
    note_sources(&w, pt_blend_read(arena, config->dataset.data_path));
    for (pt_split split = 0; split < PT_SPLIT_COUNT; split++)
        note_sources(&w, pt_blend_read_split(arena, config->dataset.blend_per_split, split));
    note_rows(&w, &config->dataset);
    visit(&w, "", 0);
    if (w.found.count)
        qsort(w.found.items, (size_t)w.found.count, sizeof *w.found.items, by_need);
    return w.found;
}
