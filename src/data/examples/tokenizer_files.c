#include "data/examples/tokenizer_files.h"

#include <dirent.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "base/count.h"
#include "base/file.h"
#include "base/text.h"
#include "config/bridge/saved_run.h"
#include "config/import/importer.h"
#include "config/row_files.h"
#include "config/words.h"

#define TEMPLATES "additional_chat_templates"

/* A checkpoint carries its model's files under this prefix, with their slashes escaped. */
#define CARRIED "imported."

static bool shapes_tokens(const char *name)
{
    static const char *const globs[] = {"*tokenizer*", "*tokens*.json",  "vocab.*",
                                        "merges.txt",  "*.model",        "*.tiktoken",
                                        "config.json", "chat_template*", (TEMPLATES "/*")};
    for (int i = 0; i < PT_LENGTH(globs); i++)
        if (fnmatch(globs[i], name, FNM_PATHNAME | FNM_PERIOD) == 0)
            return true;
    return false;
}

/* Adds the files of `folder`/`within` whose names begin with `prefix`. */
static void add_files(pt_tokenizer_files *out, pt_arena *arena, const char *folder,
                      const char *within, const char *prefix)
{
    DIR *listing = opendir(pt_arena_printf(arena, "%s/%s", folder, within));
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (strncmp(entry->d_name, prefix, strlen(prefix)) != 0)
            continue;
        const char *name = *prefix ? pt_text_unescape(arena, entry->d_name + strlen(prefix))
                                   : pt_arena_printf(arena, "%s%s", within, entry->d_name);
        const char *path = pt_arena_printf(arena, "%s/%s%s", folder, within, entry->d_name);
        if (name && shapes_tokens(name) && !pt_row_files_is_folder(path))
            *PT_PUSH(arena, out->files, out->count) = (pt_named_file){.name = name, .path = path};
    }
    closedir(listing);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const pt_named_file *)a)->name, ((const pt_named_file *)b)->name);
}

static bool has_vocabulary(const pt_tokenizer_files *found)
{
    for (int i = 0; i < found->count; i++)
        if (pt_words_have("tokenizer.json vocab.json vocab.txt", found->files[i].name) ||
            pt_file_has_suffix(found->files[i].name, ".model"))
            return true;
    return false;
}

static bool find_in_folder(pt_tokenizer_files *out, pt_arena *arena, const char *folder)
{
    *out = (pt_tokenizer_files){.place = folder};
    if (folder) {
        add_files(out, arena, folder, "", "");
        add_files(out, arena, folder, TEMPLATES "/", "");
    }
    return has_vocabulary(out);
}

/* `folder` is a checkpoint, or holds those of a run, of which the newest serves. */
static bool find_in_run(pt_tokenizer_files *out, pt_arena *arena, const char *folder)
{
    *out = (pt_tokenizer_files){0};
    DIR *listing = folder ? opendir(folder) : NULL;
    if (!listing)
        return false;
    const char *newest = "";
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (pt_import_names_an_update(entry->d_name) && strverscmp(entry->d_name, newest) > 0)
            newest = pt_arena_printf(arena, "%s", entry->d_name);
    closedir(listing);
    add_files(out, arena, pt_arena_printf(arena, "%s/%s", folder, newest), "", CARRIED);
    return has_vocabulary(out);
}

static bool find_named(pt_tokenizer_files *out, pt_arena *arena, const char *path)
{
    if (!path || !pt_file_exists(path))
        return false;
    if (pt_row_files_is_folder(path)) {
        find_in_folder(out, arena, path);
        return true;
    }
    const char *name = basename(pt_arena_printf(arena, "%s", path));
    *out = (pt_tokenizer_files){0};
    if (strcmp(name, "tokenizer.json") == 0)
        find_in_folder(out, arena, dirname(pt_arena_printf(arena, "%s", path)));
    else
        *PT_PUSH(arena, out->files, out->count) = (pt_named_file){
            .name = pt_file_has_suffix(name, ".json") ? "tokenizer.json" : name, .path = path};
    out->place = path;
    return true;
}

static bool find_in_megatrons(pt_tokenizer_files *out, pt_arena *arena, const char *folder)
{
    const char *update = pt_saved_run_update(arena, folder);
    return update &&
           find_in_folder(out, arena, pt_arena_printf(arena, "%s/" PT_SAVED_TOKENIZER, update));
}

pt_tokenizer_files pt_tokenizer_files_of(pt_arena *arena, const pt_config *config)
{
    const pt_checkpoint_config *c = &config->checkpoint;
    const char *named = config->tokenizer.tokenizer_model;
    pt_tokenizer_files found;
    if (!find_named(&found, arena, named) &&
        !find_in_folder(&found, arena, c->pretrained_checkpoint) &&
        !find_in_run(&found, arena, c->pretrained_run) && !find_in_run(&found, arena, c->load) &&
        !find_in_megatrons(&found, arena, c->pretrained_run) &&
        !find_in_megatrons(&found, arena, c->load) && !find_in_run(&found, arena, c->save))
        return (pt_tokenizer_files){.place = named};
    if (found.count)
        qsort(found.files, (size_t)found.count, sizeof *found.files, by_name);
    return found;
}
