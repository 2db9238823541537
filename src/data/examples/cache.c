#include "data/examples/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/count.h"
#include "base/output.h"
#include "config/row_files.h"
#include "data/examples/prepared.h"
#include "data/examples/tokenizer_files.h"
#include "data/examples/tool.h"

enum { BLOCK_BYTES = 1 << 20, ABANDONED_AFTER_S = 24 * 60 * 60 };

typedef struct {
    pt_arena *arena;
    const pt_config *config;
    json_t *request;
    pt_tokenizer_files tokenizer;
    void *block;
    pt_counted_examples *out;
    bool only_looks;
} entry;

/* Each text ends in its NUL and each file in its size, so that no two inputs run together. */
static void hash_text(XXH3_state_t *hash, const char *text)
{
    XXH3_128bits_update(hash, text, strlen(text) + 1);
}

static pt_status hash_file(const entry *e, XXH3_state_t *hash, const char *path, pt_error *err)
{
    pt_file file;
    PT_TRY(pt_file_open(&file, path, err));
    pt_status status = PT_OK;
    for (int64_t at = 0; at < file.bytes && status == PT_OK; at += BLOCK_BYTES) {
        int64_t bytes = pt_min(file.bytes - at, BLOCK_BYTES);
        status = pt_file_read(&file, at, bytes, e->block, err);
        XXH3_128bits_update(hash, e->block, (size_t)bytes);
    }
    XXH3_128bits_update(hash, &file.bytes, sizeof file.bytes);
    pt_file_close(&file);
    return status;
}

/* Paths are left out, so that data and models may move. The version stands for the tool's, since
 * another release may find other targets in the same rows. */
static pt_status hash_inputs(const entry *e, XXH3_state_t *hash, pt_error *err)
{
    json_t *options = json_copy(e->request), *path;
    json_object_del(options, "files");
    json_object_del(options, "tokenizer");
    json_object_del(options, "chat_template");
    char *text = json_dumps(options, JSON_SORT_KEYS);
    hash_text(hash, PT_VERSION);
    hash_text(hash, text);
    free(text);
    json_decref(options);

    size_t index;
    for (pt_split split = PT_TRAIN; split < PT_SPLIT_COUNT; split++) {
        const char *name = pt_row_split_names[split];
        hash_text(hash, name);
        json_array_foreach (json_object_get(json_object_get(e->request, "files"), name), index,
                            path)
            PT_TRY(hash_file(e, hash, json_string_value(path), err));
    }
    hash_text(hash, e->tokenizer.count || !e->tokenizer.place ? "" : e->tokenizer.place);
    for (int i = 0; i < e->tokenizer.count; i++) {
        hash_text(hash, e->tokenizer.files[i].name);
        PT_TRY(hash_file(e, hash, e->tokenizer.files[i].path, err));
    }
    const char *template = e->config->tokenizer.chat_template;
    if (template && pt_file_exists(template))
        return hash_file(e, hash, template, err);
    hash_text(hash, template ? template : "");
    return PT_OK;
}

static pt_status find_name(const char **out, const entry *e, pt_error *err)
{
    XXH3_state_t *hash = XXH3_createState();
    XXH3_128bits_reset(hash);
    pt_status status = hash_inputs(e, hash, err);
    XXH128_hash_t digest = XXH3_128bits_digest(hash);
    XXH3_freeState(hash);
    *out = pt_arena_printf(e->arena, "examples-%d-%016" PRIx64 "%016" PRIx64, PT_PREPARED_VERSION,
                           (uint64_t)digest.high64, (uint64_t)digest.low64);
    return status;
}

static pt_status find_cache(const char **out, const entry *e, pt_error *err)
{
    const char *shared = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    *out = e->config->dataset.path_to_cache ? e->config->dataset.path_to_cache
           : shared && *shared == '/'       ? pt_arena_printf(e->arena, "%s/ptrain", shared)
           : home && *home                  ? pt_arena_printf(e->arena, "%s/.cache/ptrain", home)
                                            : NULL;
    return *out ? PT_OK
                : pt_fail(err, PT_ERR_INPUT,
                          "HOME is not set, so there is no cache folder. Set "
                          "dataset.path_to_cache.");
}

static pt_status count(const entry *e, pt_error *err)
{
    pt_prepared prepared;
    PT_TRY(pt_prepared_open(&prepared, e->arena, e->out->folder, e->config, err));
    for (pt_split split = PT_TRAIN; split < PT_SPLIT_COUNT; split++)
        e->out->n_examples[split] = prepared.examples.splits[split].count;
    pt_prepared_close(&prepared);
    return PT_OK;
}

/* Gives the tokenizer of a checkpoint its own names, as links in `folder`. */
static pt_status link_tokenizer(const entry *e, const char *folder, pt_error *err)
{
    for (int i = 0; i < e->tokenizer.count; i++) {
        char target[PATH_MAX];
        const char *link = pt_arena_printf(e->arena, "%s/%s", folder, e->tokenizer.files[i].name);
        PT_TRY(pt_output_make_folder(dirname(pt_arena_printf(e->arena, "%s", link)), err));
        if (!realpath(e->tokenizer.files[i].path, target) || symlink(target, link) != 0)
            return pt_fail(err, PT_ERR_RUN, "could not make the link \"%s\": %s", link,
                           strerror(errno));
    }
    return PT_OK;
}

static pt_status add_text(json_t *request, const char *name, const char *text, pt_error *err)
{
    if (text && json_object_set_new(request, name, json_string(text)) != 0)
        return pt_fail(err, PT_ERR_INPUT, "the %s \"%s\" is not UTF-8", name, text);
    return PT_OK;
}

static pt_status run_tool(const entry *e, int log, pt_error *err)
{
    PT_TRY(add_text(e->request, "chat_template", e->config->tokenizer.chat_template, err));
    if (e->tokenizer.place || !e->tokenizer.count) {
        PT_TRY(add_text(e->request, "tokenizer", e->tokenizer.place, err));
        return pt_tool_run(e->arena, e->request, e->out->folder, log, err);
    }
    char *links = pt_arena_printf(e->arena, "%s.tokenizer-XXXXXX", e->out->folder);
    if (!mkdtemp(links))
        return pt_fail(err, PT_ERR_RUN, "could not make \"%s\": %s", links, strerror(errno));
    pt_status status = link_tokenizer(e, links, err);
    if (status == PT_OK)
        status = add_text(e->request, "tokenizer", links, err);
    if (status == PT_OK)
        status = pt_tool_run(e->arena, e->request, e->out->folder, log, err);
    pt_output_remove(links, &(pt_error){{0}});
    return status;
}

/* Removes what killed jobs left. A younger folder may be another node's work in progress. */
static void sweep(pt_arena *arena, const char *cache)
{
    DIR *listing = opendir(cache);
    if (!listing)
        return;
    for (const struct dirent *found; (found = readdir(listing));) {
        const char *path = pt_arena_printf(arena, "%s/%s", cache, found->d_name);
        struct stat info;
        if ((fnmatch("examples-*.partial", found->d_name, 0) == 0 ||
             fnmatch("examples-*.tokenizer-*", found->d_name, 0) == 0) &&
            lstat(path, &info) == 0 && time(NULL) - info.st_mtime > ABANDONED_AFTER_S)
            pt_output_remove(path, &(pt_error){{0}});
    }
    closedir(listing);
}

/* The lock's file is also the tool's log. So the ranks that waited for rows which were refused all
 * give the cause, and do not each try again. */
static pt_status prepare_locked(const entry *e, const char *name, int lock, bool has_waited,
                                pt_error *err)
{
    bool was_there = pt_file_exists(e->out->folder);
    if (count(e, &(pt_error){{0}}) == PT_OK)
        return PT_OK;
    if (has_waited)
        PT_TRY(pt_tool_recall_failure(lock, err));
    if (was_there) /* It is damaged. */
        PT_TRY(pt_output_remove(e->out->folder, err));
    if (ftruncate(lock, 0) != 0)
        return pt_fail(err, PT_ERR_RUN, "could not write in the cache: %s", strerror(errno));
    PT_TRY(run_tool(e, lock, err));
    const char *name_now;
    if (find_name(&name_now, e, err) == PT_OK && strcmp(name, name_now) == 0)
        return count(e, err);
    pt_output_remove(e->out->folder, err);
    return pt_fail(err, PT_ERR_INPUT,
                   "the rows or the tokenizer changed while they were being prepared. Start again "
                   "once they are written.");
}

/* An entry is a copy of the rows, so the default cache is for its user alone. */
static pt_status make_cache(const entry *e, const char *cache, pt_error *err)
{
    if (!e->config->dataset.path_to_cache) {
        PT_TRY(pt_output_make_folder(dirname(pt_arena_printf(e->arena, "%s", cache)), err));
        mkdir(cache, 0700);
    }
    return pt_output_make_folder(cache, err);
}

/* Where the file system has no locks, each process prepares the rows, and the first to finish
 * gives the folder its name. */
static pt_status prepare(const entry *e, const char *cache, const char *name, pt_error *err)
{
    pt_status status = make_cache(e, cache, err);
    const char *path = pt_arena_printf(e->arena, "%s.lock", e->out->folder);
    int lock = status == PT_OK ? open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666) : -1;
    if (status == PT_OK && lock < 0)
        status = pt_fail(err, PT_ERR_RUN, "could not create \"%s\": %s", path, strerror(errno));
    if (status != PT_OK) {
        pt_error_context(err, "dataset.path_to_cache must name a folder that can be written");
        return status;
    }
    sweep(e->arena, cache);
    bool has_waited = flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    while (has_waited && flock(lock, LOCK_EX) != 0 && errno == EINTR)
        continue;
    status = prepare_locked(e, name, lock, has_waited, err);
    close(lock);
    return status;
}

static pt_status find_or_prepare(entry *e, pt_error *err)
{
    const char *cache, *name;
    e->tokenizer = pt_tokenizer_files_of(e->arena, e->config);
    PT_TRY(find_cache(&cache, e, err));
    PT_TRY(find_name(&name, e, err));
    e->out->folder = pt_arena_printf(e->arena, "%s/%s", cache, name);
    pt_status status = count(e, err);
    if (status == PT_OK || e->only_looks)
        return status;
    *err = (pt_error){{0}};
    return prepare(e, cache, name, err);
}

static pt_status count_examples(entry e, pt_error *err)
{
    const pt_config *config = e.config;
    if (!config->dataset.row_request) {
        e.out->folder = config->dataset.dataset_root;
        return count(&e, err);
    }
    e.request = json_loads(config->dataset.row_request, 0, NULL);
    e.block = pt_file_buffer(e.arena, BLOCK_BYTES);
    pt_status status = find_or_prepare(&e, err);
    json_decref(e.request);
    return status;
}

pt_status pt_cache_count_examples(pt_counted_examples *out, pt_arena *arena,
                                  const pt_config *config, pt_error *err)
{
    return count_examples((entry){.arena = arena, .config = config, .out = out}, err);
}

pt_status pt_cache_find_examples(pt_counted_examples *out, pt_arena *arena, const pt_config *config,
                                 pt_error *err)
{
    entry e = {.arena = arena, .config = config, .out = out, .only_looks = true};
    pt_status status = count_examples(e, err);
    out->is_unknown = status != PT_OK && config->dataset.row_request;
    return out->is_unknown ? PT_OK : status;
}
