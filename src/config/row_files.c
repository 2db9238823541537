#include "config/row_files.h"

#include <ctype.h>
#include <dirent.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/count.h"
#include "base/file.h"
#include "config/words.h"

const char *const pt_row_split_names[PT_SPLIT_COUNT] = {"train", "validation", "test"};

bool pt_row_files_is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool pt_row_files_are_prepared(pt_arena *arena, const char *path)
{
    return pt_file_exists(pt_arena_printf(arena, "%s/examples.json", path)) &&
           pt_file_exists(pt_arena_printf(arena, "%s/sequences.bin", path));
}

/* Leaves out what lies beside rows, such as Bridge's training.jsonl.idx.npy. */
static bool names_rows(pt_arena *arena, const char *name)
{
    char *stem = pt_arena_printf(arena, "%s", name), *suffix = strrchr(stem, '.');
    if (suffix && pt_words_have(".gz .zst .zstd .bz2 .xz", suffix)) {
        *suffix = '\0';
        suffix = strrchr(stem, '.');
    }
    return *name != '.' && suffix && pt_words_have(".jsonl .ndjson .json .parquet", suffix);
}

static int by_path(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void sort_from(pt_row_files *files, int first)
{
    if (files->count > first)
        qsort((void *)(files->paths + first), (size_t)(files->count - first), sizeof *files->paths,
              by_path);
}

/* A glob that ends in a star says nothing of the kind of file, so the names must. */
void pt_row_files_add(pt_row_files *files, pt_arena *arena, const char *path)
{
    if (pt_file_exists(path)) {
        *PT_PUSH(arena, files->paths, files->count) = pt_arena_printf(arena, "%s", path);
        return;
    }
    int first = files->count;
    glob_t found = {0};
    glob(path, GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (!pt_file_has_suffix(path, "*") || names_rows(arena, basename(found.gl_pathv[i])))
            *PT_PUSH(arena, files->paths, files->count) =
                pt_arena_printf(arena, "%s", found.gl_pathv[i]);
    globfree(&found);
    sort_from(files, first);
}

static bool is_called(const char *file, const char *split)
{
    static const char *const synonyms[] = {"train training", "validation valid val dev eval"};
    for (int i = 0; i < PT_LENGTH(synonyms); i++)
        if (pt_words_have(synonyms[i], split))
            return pt_words_have(synonyms[i], file);
    return strcmp(file, split) == 0;
}

/* The split that a file's name gives, without its suffixes and the number of its shard. */
static const char *split_in(pt_arena *arena, const char *name, bool *is_shard)
{
    int length = 0;
    while (name[length] && name[length] != '.' &&
           !(strchr("-_", name[length]) && isdigit((unsigned char)name[length + 1])))
        length++;
    *is_shard = name[length] && isdigit((unsigned char)name[length + 1]);
    return pt_arena_printf(arena, "%.*s", length, name);
}

/* A NULL `split` takes every file of rows. */
static void add_within(pt_row_files *files, pt_arena *arena, const char *folder, const char *split)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    int first = files->count;
    const char *whole = NULL;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        bool is_shard = true;
        if (split && !is_called(split_in(arena, entry->d_name, &is_shard), split))
            continue;
        const char *path = pt_arena_printf(arena, "%s/%s", folder, entry->d_name);
        if (split && pt_row_files_is_folder(path)) {
            add_within(files, arena, path, NULL);
        } else if (names_rows(arena, entry->d_name)) {
            *PT_PUSH(arena, files->paths, files->count) = path;
            whole = is_shard ? whole : path;
        }
    }
    closedir(listing);
    sort_from(files, first);
    if (whole && files->count - first > 1)
        files->twin = whole;
}

void pt_row_files_add_split(pt_row_files *files, pt_arena *arena, const char *folder,
                            const char *name)
{
    int first = files->count;
    add_within(files, arena, folder, name);
    if (files->count == first)
        add_within(files, arena, pt_arena_printf(arena, "%s/data", folder), name);
}
